package dev.plait.ucp;

import dev.plait.ErrorKind;
import dev.plait.NativeLibs;
import dev.plait.UcxException;
import java.lang.ref.Cleaner;
import java.util.concurrent.atomic.AtomicLong;

/**
 * The functions of the native library, whose source documents them. A {@code worker} is valid only
 * under the lock of its {@link Handle}, and a {@code context} only under that of its UcpContext.
 */
final class Native {
    static {
        NativeLibs.load();
    }

    /** Frees what the program dropped without closing it. */
    static final Cleaner CLEANER = Cleaner.create();

    // The flags of mapMemory.
    static final int READ = 1;
    static final int WRITE = 2;
    static final int LOCAL_WRITE = 4;
    static final int ALLOCATE = 8;
    static final int FIXED = 16;

    private static final ErrorKind[] KINDS = ErrorKind.values();
    private static final AtomicLong IDS = new AtomicLong();

    private Native() {}

    /** A number that no other object has had. An address could be used again. */
    static long newId() {
        return IDS.incrementAndGet();
    }

    /** The library makes its exceptions with this. */
    static UcxException failure(int code, String message) {
        return new UcxException(KINDS[code - 1], message);
    }

    static native long newContext(String[] keysAndValues);

    static native String setting(long context, String name);

    static native String[] settings(long context);

    static native String version();

    static native long spinNanos(long context);

    static native long maxAllocation(long context);

    static native void dropContext(long context);

    static native long mapMemory(long context, long address, long length, int flags, int type, int gpu);

    static native int memoryType(long region);

    static native void copyMemory(long region, long offset, long buffer, int length, boolean writes);

    static native long memoryAddress(long region);

    static native byte[] memoryKey(long region);

    static native long unmapMemory(long region, boolean keepsPages);

    static native void dropPages(long pages);

    static native long unpackKey(long worker, byte[] packed);

    static native void dropKey(long worker, long key);

    static native boolean isPlain(long address, long length, int type, long stream);

    static native boolean hasGpu();

    static native void copy(long from, long to, long length);

    static native void freePayload(long payload);

    static native long newWorker(long context, long result);

    static native void dropWorker(long worker);

    static native byte[] workerAddress(long worker);

    static native int poll(long worker, long batch, int capacity);

    static native boolean advance(long worker);

    static native boolean arm(long worker);

    static native void raise(long worker);

    static native int eventDescriptor(long worker);

    static native void reportTo(long worker, int epollSet, long data, boolean edge);

    static native long shareBell(long worker);

    static native void sleep(long share, long nanos);

    static native String listen(long worker, long number, String address, int backlog);

    static native void unlisten(long worker, long number);

    static native long accept(long worker, long client);

    static native void reject(long worker, long client);

    static native long connect(long worker, String to, String from, long clientId);

    static native long connectWorker(long worker, byte[] address, boolean watch);

    static native String[] path(long worker, long endpoint);

    static native void closeDetached(long worker, long endpoint, boolean lingers);

    static native boolean hasJoined(long worker, long endpoint);

    static native boolean isAwaited(long worker, long endpoint);

    static native void keepForReplies(long worker, long endpoint);

    static native void engage(long worker, long endpoint);

    static native void blame(long worker, long endpoint, String what);

    static native void returnCredit(long worker, long endpoint, long credit);

    static native long submit(
            long worker, int op, int ticket, long endpoint, long address, long length, long a, long b, long c, long d);

    static native void stage(long worker, byte[] header, long[] addressesAndLengths, int own, int type, long stream);

    static native void cancel(long worker, long request, long nanos);

    static native boolean probe(long worker, long tag, long mask, boolean claims);

    static native void decline(long worker, long message);

    static native void fence(long worker);

    static native String[] counters();

    static native long workerCounter(long worker, String transport, int index);

    static native long endpointCounter(long worker, long endpoint, int index);

    static native void resetCounters(long worker);
}
