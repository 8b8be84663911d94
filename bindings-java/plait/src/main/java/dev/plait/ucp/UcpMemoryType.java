package dev.plait.ucp;

import dev.plait.ucs.UcsConstants.MEMORY_TYPE;

/**
 * Where memory lies. JUCX's numbers in {@link MEMORY_TYPE} stand for all of these but {@link #PINNED}.
 * Later releases may add constants.
 */
public enum UcpMemoryType {
    // The native library knows these by their order.

    /** Ordinary memory. This hint is believed, so it must never be given for a GPU's. */
    HOST(MEMORY_TYPE.UCS_MEMORY_TYPE_HOST),
    /** Host memory that CUDA has page-locked. This hint is believed too. */
    PINNED(MEMORY_TYPE.UCS_MEMORY_TYPE_HOST),
    /** The memory of an NVIDIA GPU. */
    CUDA(MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA),
    /** CUDA's managed memory, which plait leaves to a GPU to copy. */
    MANAGED(MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA_MANAGED),
    /** No hint: the CUDA driver is asked, if the process has loaded it. */
    AUTO(MEMORY_TYPE.UCS_MEMORY_TYPE_UNKNOWN);

    private static final UcpMemoryType[] ALL = values();

    /** As UCX has it. */
    final int number;

    UcpMemoryType(int number) {
        this.number = number;
    }

    static UcpMemoryType ofOrdinal(int ordinal) {
        return ALL[ordinal];
    }

    static UcpMemoryType ofNumber(int number) {
        for (UcpMemoryType type : ALL) {
            if (type.number == number) {
                return type;
            }
        }
        throw Checks.unsupported("only host and CUDA memory are supported, not the memory type " + number);
    }
}
