package dev.plait.ucp;

import static dev.plait.ucp.Kit.BRIEF;
import static dev.plait.ucp.Kit.EXACT;
import static dev.plait.ucp.Kit.assertFails;
import static dev.plait.ucp.Kit.assertRefused;
import static dev.plait.ucp.Kit.at;
import static dev.plait.ucp.Kit.frames;
import static dev.plait.ucp.Kit.pattern;
import static dev.plait.ucp.Kit.room;
import static dev.plait.ucp.Kit.text;
import static dev.plait.ucp.Kit.then;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.plait.ErrorKind;
import dev.plait.UcxCallback;
import dev.plait.UcxNativeStruct;
import dev.plait.UcxUtils;
import dev.plait.ucs.UcsConstants.MEMORY_TYPE;
import dev.plait.ucs.UcsConstants.STATUS;
import java.io.Closeable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Mistakes give exceptions that name them, and leave the worker usable. */
class MisuseTest extends Checked {
    @Test
    void memoryThatCannotBeUsedIsRefused() throws Exception {
        try (Side side = Side.alone()) {
            UcpEndpoint peer = side.peer;
            UcpMemory memory = side.context.registerMemory(room(8));
            UcpRemoteKey key = peer.unpackRemoteKey(memory.getRemoteKeyBuffer());
            List<Consumer<ByteBuffer>> targets = List.of(
                    it -> side.worker.recvTaggedNonBlocking(it, null),
                    it -> peer.recvTaggedNonBlocking(it, 0, 0, null),
                    it -> peer.recvStreamNonBlocking(it, 0, null),
                    it -> peer.getNonBlocking(key.getAddress(), key, it, null));
            List<Consumer<ByteBuffer>> others = List.of(
                    it -> peer.sendTaggedNonBlocking(it, null),
                    it -> peer.sendStreamNonBlocking(it, null),
                    it -> peer.putNonBlocking(it, key.getAddress(), key, null),
                    side.context::registerMemory,
                    UcxUtils::getAddress);
            targets.forEach(use -> assertRefused("read-only", () -> use.accept(room(8).asReadOnlyBuffer())));
            Stream.concat(targets.stream(), others.stream()).forEach(use -> {
                assertRefused("allocateDirect", () -> use.accept(ByteBuffer.allocate(8)));
                assertThrows(NullPointerException.class, () -> use.accept(null));
            });
            for (long[] range : new long[][] {{0, 8}, {8, 8}, {4096, -1}, {-4096, 8}, {4096, Long.MAX_VALUE}}) {
                long[] address = {range[0]};
                long[] size = {range[1]};
                assertRefused("no memory", () -> peer.sendTaggedNonBlocking(range[0], range[1], 0, null));
                assertRefused("no memory", () -> side.worker.recvTaggedNonBlocking(address, size, 0, 0, null));
            }
            assertRefused("1 addresses and 2", () -> peer.sendStreamNonBlocking(new long[1], new long[2], null));
            assertRefused("2 GiB", () -> UcxUtils.getByteBufferView(4096, 1L << 31));

            peer.sendTaggedNonBlocking(0, 0, 1, null);
            peer.sendTaggedNonBlocking(new long[0], new long[0], 1, null);
            assertEquals(
                    0,
                    side.worker
                            .recvTaggedNonBlocking(0, 0, 1, EXACT, null)
                            .await()
                            .getRecvSize());
            assertEquals(0, side.receive(1, 8).remaining());
        }
    }

    @Test
    void badParametersAreRefused() {
        try (Side side = Side.alone();
                Side other = Side.alone()) {
            assertRefused("needs a socket address", () -> side.worker.newEndpoint(new UcpEndpointParams()));
            assertRefused("handler", () -> side.listen(null));
            assertRefused("not resolved", () -> side.dial(InetSocketAddress.createUnresolved("nowhere", 1)));
            for (ByteBuffer junk : List.of(room(0), room(200), pattern(200))) {
                assertRefused("address", () -> side.reach(junk));
                assertRefused("key", () -> side.peer.unpackRemoteKey(junk));
            }
            UcpRemoteKey theirs = other.peer.unpackRemoteKey(
                    side.context.registerMemory(room(8)).getRemoteKeyBuffer());
            assertRefused("another worker's", () -> side.peer.putNonBlocking(room(8), 0, theirs, null));
            UcpRequest foreign = other.worker.recvTaggedNonBlocking(room(8), null);
            assertRefused("another worker's", () -> side.worker.progressRequest(foreign));
            assertRefused("another worker's", () -> side.worker.cancelRequest(foreign));
            assertRefused("has frames", foreign::getFrames);
        }
    }

    @Test
    void whatIsNotSupportedSaysSo() {
        try (Side side = Side.alone()) {
            int rocm = MEMORY_TYPE.UCS_MEMORY_TYPE_ROCM;
            for (Executable call : List.<Executable>of(
                    () -> side.peer.sendTaggedNonBlocking(4096, 8, 0, null, rocm),
                    () -> new UcpRequestParams().setMemoryType(rocm),
                    () -> new UcpMemMapParams().setMemoryType(rocm),
                    () -> side.context.importMemory(room(8)),
                    side.context.registerMemory(room(8))::getExportedMkeyBuffer,
                    new UcpParams()::requestExportedMemFeature)) {
                assertFails(ErrorKind.UNSUPPORTED, call);
            }
        }
    }

    @Test
    void withNoDriverGpuMemorySaysSo() {
        try (Side side = Side.alone()) {
            int cuda = MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA;
            UcpRequestParams managed = new UcpRequestParams().setMemoryType(UcpMemoryType.MANAGED);
            UcpMemMapParams eight = new UcpMemMapParams().setAddress(4096).setLength(8);
            long[] addresses = {4096};
            long[] sizes = {8};
            for (Executable call : List.<Executable>of(
                    () -> side.peer.sendTaggedNonBlocking(4096, 8, 0, null, cuda),
                    () -> side.worker.recvTaggedNonBlocking(4096, 8, 0, 0, null, managed),
                    () -> side.peer.callNonBlocking(0, addresses, sizes, null, managed),
                    () -> side.context.memoryMap(eight.setMemoryType(cuda)),
                    () -> side.context.memoryMap(eight.allocate()),
                    () -> side.context.memoryMap(eight.setMemoryType(UcpMemoryType.PINNED)))) {
                String message = assertFails(ErrorKind.UNSUPPORTED, call).getMessage();
                assertTrue(message.contains("CUDA"), message);
            }
        }
    }

    /** Calls every public method that there is, so that none can be forgotten. */
    @ParameterizedTest
    @ValueSource(strings = {"endpoint", "worker", "context"})
    void everyOperationOfAClosedObjectThrows(String what) throws Exception {
        try (Side side = Side.alone()) {
            ByteBuffer room = room(8);
            UcpMemory memory = side.context.registerMemory(room);
            Map<Class<?>, Object> arguments = new HashMap<>(Map.of(
                    long.class,
                    at(room),
                    int.class,
                    0,
                    boolean.class,
                    true,
                    long[].class,
                    new long[0],
                    ByteBuffer.class,
                    room,
                    ByteBuffer[].class,
                    frames(),
                    UcpAtomic.class,
                    UcpAtomic.add(1),
                    Duration.class,
                    BRIEF,
                    String.class,
                    "transports"));
            arguments.put(UcpRemoteKey.class, side.peer.unpackRemoteKey(memory.getRemoteKeyBuffer()));
            arguments.put(UcpRequest.class, side.worker.recvTaggedNonBlocking(room, 1, EXACT, null));
            arguments.put(UcpWorkerParams.class, new UcpWorkerParams());
            arguments.put(UcpMemMapParams.class, new UcpMemMapParams().allocate());
            arguments.put(UcpEndpointParams.class, side.minding().setUcpAddress(side.worker.getAddress()));
            arguments.put(
                    UcpListenerParams.class,
                    new UcpListenerParams().setSockAddr(Side.loopback(0)).setConnectionHandler(it -> {}));
            side.send(2, room);
            side.progressBriefly();
            arguments.put(UcpTagMessage.class, side.worker.tagProbeNonBlocking(2, EXACT, true));

            List<Closeable> all = List.of(side.peer, side.worker, side.context);
            int last = List.of("endpoint", "worker", "context").indexOf(what);
            all.get(last).close();
            Set<String> harmless = Set.of(
                    "getNativeId",
                    "toString",
                    "getError",
                    "ended",
                    "getMaxAmHeaderSize",
                    "getVersion",
                    "progressRequest",
                    "importMemory",
                    "close");
            int calls = 0;
            for (Closeable closed : all.subList(0, last + 1)) {
                assertNull(((UcxNativeStruct) closed).getNativeId());
                for (Method method : closed.getClass().getDeclaredMethods()) {
                    if (Modifier.isPublic(method.getModifiers()) && !harmless.contains(method.getName())) {
                        Object[] values = Arrays.stream(method.getParameterTypes())
                                .map(arguments::get)
                                .toArray();
                        Throwable thrown = assertThrows(
                                InvocationTargetException.class,
                                () -> method.invoke(closed, values),
                                method.toString());
                        assertRefused("", () -> {
                            throw thrown.getCause();
                        });
                        calls++;
                    }
                }
            }
            assertTrue(calls > 50, calls + " calls");
        }
    }

    @Test
    void aSecondCloseThrowsWhateverTheOrderOfTheFirsts() throws Exception {
        for (int seed = 0; seed < 20; seed++) {
            Side side = Side.alone();
            UcpMemory memory =
                    side.context.memoryMap(new UcpMemMapParams().allocate().setLength(8));
            List<Closeable> all = new ArrayList<>(List.of(
                    side.context,
                    side.worker,
                    side.peer,
                    side.listen(it -> {}),
                    memory,
                    side.peer.unpackRemoteKey(memory.getRemoteKeyBuffer())));
            Collections.shuffle(all, new Random(seed));
            for (Closeable one : all) {
                one.close();
                assertRefused("is closed", one::close);
            }
            assertRefused("is closed", memory::getAddress);
        }
    }

    @Test
    void closedKeysAndMemoryCannotBeUsed() throws Exception {
        try (Side side = Side.alone()) {
            UcpMemory memory = side.context.registerMemory(room(8));
            UcpRemoteKey key = side.peer.unpackRemoteKey(memory.getRemoteKeyBuffer());
            key.close();
            UcpRemoteKey successor = side.peer.unpackRemoteKey(memory.getRemoteKeyBuffer());
            assertRefused("key is closed", () -> side.peer.putNonBlocking(room(8), key.getAddress(), key, null));
            side.peer.putNonBlocking(room(8), key.getAddress(), successor, null).await();
            UcpRequestParams params = new UcpRequestParams().setMemoryHandle(memory);
            memory.close();
            assertRefused("memory is closed", () -> side.peer.sendStreamNonBlocking(key.getAddress(), 8, null, params));
            side.peer.closeNonBlockingForce().await();
            assertRefused("endpoint is closed", side.peer::closeNonBlockingFlush);
            side.peer.close();
        }
    }

    @Test
    void anExceptionInACallbackComesOutAndLosesNoOtherEvent() throws Exception {
        try (Side side = Side.alone()) {
            List<String> thrown = new ArrayList<>();
            side.worker.setAmRecvHandler(1, (header, headerSize, data, from) -> {
                throw new StackOverflowError("handler");
            });
            List<UcpRequest> receives = new ArrayList<>();
            for (int i = 0; i < 3; i++) {
                receives.add(side.worker.recvTaggedNonBlocking(room(8), i, EXACT, then(it -> {
                    throw new IllegalStateException("receive " + it.getSenderTag());
                })));
                side.peer.sendTaggedNonBlocking(room(8), i, null);
            }
            CompletableFuture<UcpRequest> future = receives.get(0).future();
            side.peer.sendAmNonBlocking(1, null, room(8), 0, null);
            while (thrown.size() < 4) {
                thrown.add(assertThrows(Throwable.class, () -> side.progressUntil(() -> false))
                        .getMessage());
            }
            assertEquals(List.of("receive 0", "receive 1", "receive 2", "handler"), thrown);
            assertSame(receives.get(0), future.getNow(null));

            assertThrows(
                    ArithmeticException.class,
                    () -> side.peer.sendTaggedNonBlocking(text("sent"), 9, then(it -> {
                        throw new ArithmeticException();
                    })));
            assertEquals("sent", text(side.receive(9, 8)));
            UcpRequest bare = side.worker
                    .recvTaggedNonBlocking(room(8), new UcxCallback())
                    .setTimeout(BRIEF);
            assertFails(ErrorKind.TIMED_OUT, () -> side.worker.progressRequest(bare));
        }
    }

    @Test
    void callbacksThatStartOperationsDoNotGrowTheStack() throws Exception {
        try (Side side = Side.alone()) {
            side.peer.flushNonBlocking(null).await();
            AtomicInteger left = new AtomicInteger(50_000);
            side.peer.flushNonBlocking(new UcxCallback() {
                @Override
                public void onSuccess(UcpRequest request) {
                    if (left.decrementAndGet() > 0) {
                        side.peer.flushNonBlocking(this);
                    }
                }
            });
            assertEquals(49_999, left.get());
            side.progressUntil(() -> left.get() == 0);
        }
    }

    @Test
    void aHandlerMayCloseEverythingAndStillReadItsMessage() throws Exception {
        try (Side side = Side.alone()) {
            List<String> seen = new ArrayList<>();
            side.worker.setAmRecvHandler(1, (header, headerSize, data, from) -> {
                ByteBuffer payload = UcxUtils.getByteBufferView(data.getDataAddress(), data.getLength());
                from.closeNonBlockingForce();
                side.context.close();
                System.gc();
                seen.add(text(UcxUtils.getByteBufferView(header, headerSize)) + text(payload));
                return STATUS.UCS_INPROGRESS;
            });
            side.worker.recvTaggedNonBlocking(
                    room(8), then(it -> seen.add(it.getError().getMessage())));
            UcpRequest bare = side.worker.recvTaggedNonBlocking(room(8), new UcxCallback());
            side.peer.sendAmNonBlocking(1, text("head"), text("body"), 0, null);
            side.peer.sendAmNonBlocking(1, text("never"), text("seen"), 0, null);
            side.worker.progressRequest(bare);
            assertEquals(List.of("headbody", "the worker was closed"), seen);
            assertFails(ErrorKind.CANCELED, bare);
        }
    }

    @Test
    void aCloseEndsEveryRequestThoughACallbackThrows() {
        try (Side side = Side.alone()) {
            side.worker.recvTaggedNonBlocking(room(8), then(it -> {
                throw new IllegalStateException();
            }));
            List<UcpRequest> others = List.of(
                    side.worker.recvTaggedNonBlocking(room(8), null),
                    side.peer.recvFramesNonBlocking(new UcxCallback()),
                    side.peer.callNonBlocking(1, frames(), null));
            assertThrows(IllegalStateException.class, side.context::close);
            others.forEach(request -> assertFails(ErrorKind.CANCELED, request));
        }
    }
}
