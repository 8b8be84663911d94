package dev.plait;

import dev.plait.ucs.UcsConstants.STATUS;

/**
 * What a program may want to tell apart in a failure. Each means the same in plait's other languages.
 * Later releases may add constants.
 */
public enum ErrorKind {
    // The native library knows these by their order.

    /** An argument or setting is wrong, or an object was used after it was closed. */
    INVALID_INPUT(STATUS.UCS_ERR_INVALID_PARAM),
    /** The operation was cancelled, or its endpoint or worker was closed by force on this side. */
    CANCELED(STATUS.UCS_ERR_CANCELED),
    /** A deadline or the handshake's time limit passed. */
    TIMED_OUT(STATUS.UCS_ERR_TIMED_OUT),
    /** The message is longer than the receive's buffer, which holds its first part. */
    TRUNCATED(STATUS.UCS_ERR_MESSAGE_TRUNCATED),
    /** One side closed the endpoint gracefully. This is an end, not a failure. */
    CLOSED(STATUS.UCS_ERR_CONNECTION_RESET),
    /** The peer died or closed by force, or its host stopped answering. */
    PEER_LOST(STATUS.UCS_ERR_CONNECTION_RESET),
    /** Nothing listens at the address, or no enabled transport reaches it. */
    UNREACHABLE(STATUS.UCS_ERR_UNREACHABLE),
    /** The peer rejected the connection, declined the message or failed the call. */
    REJECTED(STATUS.UCS_ERR_REJECTED),
    /**
     * One side refused the other's secret or certificate, or its lack of encryption. Or a region was
     * released, or its rights, bounds or alignment rule the operation out.
     */
    ACCESS_DENIED(STATUS.UCS_ERR_INVALID_ADDR),
    /** The peer broke the wire protocol, or shares no version of it with this side. */
    PROTOCOL(STATUS.UCS_ERR_IO_ERROR),
    /** A limit of plait, the JVM or the operating system was reached. */
    LIMIT(STATUS.UCS_ERR_EXCEEDS_LIMIT),
    /** The address is taken: by another listener, or by other memory. */
    ADDRESS_IN_USE(STATUS.UCS_ERR_BUSY),
    /** plait does not support this. */
    UNSUPPORTED(STATUS.UCS_ERR_UNSUPPORTED),
    /** Any other failure. */
    SYSTEM(STATUS.UCS_ERR_IO_ERROR);

    private final int status;

    ErrorKind(int status) {
        this.status = status;
    }

    /** Returns the UCX status that stands for this kind. Some kinds share one. */
    public int getStatus() {
        return status;
    }

    static ErrorKind ofStatus(int status) {
        if (status == STATUS.UCS_ERR_CONNECTION_RESET) {
            return PEER_LOST;
        }
        for (ErrorKind kind : values()) {
            if (kind.status == status && kind != PROTOCOL) {
                return kind;
            }
        }
        return SYSTEM;
    }
}
