package dev.plait.ucp;

import dev.plait.UcxNativeStruct;
import dev.plait.UcxUtils;
import dev.plait.ucs.UcsConstants.MEMORY_TYPE;
import java.io.Closeable;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongFunction;

/** The settings, registered memory and service thread that workers share. */
// Newer compilers warn of a constructor that hands out this, as one with a cleaner must.
@SuppressWarnings("this-escape")
public class UcpContext extends UcxNativeStruct implements Closeable {
    /** Peers may write to these, so they last until they are deregistered, whoever else has them. */
    private static final Set<UcpMemory> REGISTERED = ConcurrentHashMap.newKeySet();

    private final Object lock = new Object();
    private final Set<Engine> engines = Collections.newSetFromMap(new WeakHashMap<>());
    private final Cleaner.Cleanable cleanable;
    /** 0 once it is closed. */
    private long context;

    /** Makes a context with the settings of the environment, and those of the parameters. */
    public UcpContext(UcpParams params) {
        long made = Native.newContext(params.config());
        context = made;
        cleanable = Native.CLEANER.register(this, () -> Native.dropContext(made));
        setNativeId(Native.newId());
    }

    /** Returns plait's version, as {@code MAJOR.MINOR.PATCH}. */
    public static String getVersion() {
        return Native.version();
    }

    /** Makes a worker. */
    public UcpWorker newWorker(UcpWorkerParams params) {
        return new UcpWorker(this, params);
    }

    /**
     * Returns a mask with the bit of host memory, and with those of CUDA and managed memory if there is a GPU.
     * This starts the CUDA driver if there is one, but makes no CUDA context.
     */
    public long getMemoryTypesMask() {
        long onGpu = 1L << MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA | 1L << MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA_MANAGED;
        return call(open -> 1L << MEMORY_TYPE.UCS_MEMORY_TYPE_HOST | (Native.hasGpu() ? onGpu : 0));
    }

    /**
     * Returns the value in force of one of plait's settings, such as {@code "transports"}. A secret is
     * {@code "(hidden)"}.
     */
    public String getSetting(String name) {
        Objects.requireNonNull(name, "name");
        return call(open -> Native.setting(open, name));
    }

    /** Returns the value of every setting by its name, as {@link #getSetting} gives it. */
    public Map<String, String> getSettings() {
        String[] pairs = call(Native::settings);
        Map<String, String> settings = new LinkedHashMap<>();
        for (int i = 0; i < pairs.length; i += 2) {
            settings.put(pairs[i], pairs[i + 1]);
        }
        return Collections.unmodifiableMap(settings);
    }

    /**
     * Opens a direct buffer, from its position to its limit, to peers that have its key. They may
     * only get from one that is read-only. It is kept alive until it is deregistered.
     */
    public UcpMemory registerMemory(ByteBuffer buffer) {
        int rights = buffer.isReadOnly() ? Native.READ : Native.READ | Native.WRITE;
        UcpMemMapParams params = new UcpMemMapParams()
                .setAddress(UcxUtils.getAddress(buffer))
                .setLength(buffer.remaining())
                .setMemoryType(UcpMemoryType.HOST);
        return map(params, rights, buffer);
    }

    /** Registers memory of any type by its address, or allocates some. */
    public UcpMemory memoryMap(UcpMemMapParams params) {
        return map(params, params.flags(), null);
    }

    /** Throws as {@code UNSUPPORTED}: plait exports no memory handles. */
    public UcpMemory importMemory(ByteBuffer exported) {
        throw UcpMemory.noExport();
    }

    /** Closes its workers and deregisters its memory. Closing it again throws. */
    @Override
    public void close() {
        call(open -> context = 0);
        setNativeId(null);
        Failures failures = new Failures();
        engines().forEach(engine -> failures.attempt(engine::close));
        REGISTERED.stream().filter(memory -> memory.context == this).forEach(UcpMemory::unmap);
        cleanable.clean();
        failures.rethrow();
    }

    private <T> T call(LongFunction<T> call) {
        synchronized (lock) {
            if (context == 0) {
                throw Checks.closed("context");
            }
            try {
                return call.apply(context);
            } finally {
                Reference.reachabilityFence(this);
            }
        }
    }

    private UcpMemory map(UcpMemMapParams params, int flags, ByteBuffer buffer) {
        long length = params.getLength();
        int type = params.memoryType.ordinal();
        return call(open -> {
            long region = Native.mapMemory(open, params.getAddress(), length, flags, type, params.gpu);
            UcpMemory memory = new UcpMemory(this, region, length, buffer);
            REGISTERED.add(memory);
            return memory;
        });
    }

    static void forget(UcpMemory memory) {
        REGISTERED.remove(memory);
    }

    Engine newEngine(UcpWorker worker) {
        return call(open -> {
            Engine engine = new Engine(worker, open);
            engines.add(engine);
            return engine;
        });
    }

    List<Engine> engines() {
        synchronized (lock) {
            return new ArrayList<>(engines);
        }
    }
}
