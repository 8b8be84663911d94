package dev.plait.ucp;

import static dev.plait.ucp.Kit.EXACT;
import static dev.plait.ucp.Kit.MIB;
import static dev.plait.ucp.Kit.assertFails;
import static dev.plait.ucp.Kit.assertRefused;
import static dev.plait.ucp.Kit.at;
import static dev.plait.ucp.Kit.pattern;
import static dev.plait.ucp.Kit.room;
import static dev.plait.ucp.Kit.text;
import static dev.plait.ucp.UcpConstants.UCP_AM_SEND_FLAG_EAGER;
import static dev.plait.ucp.UcpConstants.UCP_AM_SEND_FLAG_RNDV;
import static dev.plait.ucp.UcpConstants.UCP_STREAM_RECV_FLAG_WAITALL;
import static dev.plait.ucs.UcsConstants.MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA;
import static dev.plait.ucs.UcsConstants.MEMORY_TYPE.UCS_MEMORY_TYPE_HOST;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.plait.ErrorKind;
import dev.plait.UcxUtils;
import dev.plait.ucs.UcsConstants.STATUS;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** GPU memory in each kind of operation, and in regions. */
@Tag("gpu")
class GpuTest extends Checked {
    /** A short cut's, one fragment's, and a pipeline's. */
    private static final int[] SIZES = {8, 40_000, MIB + 3};

    private static final UcpRequestParams ON_GPU = new UcpRequestParams().setMemoryType(UcpMemoryType.CUDA);

    /** Sends an active message to the worker of {@code to}, whose handler keeps the payload. */
    static UcpAmData keptPayload(Side from, Side to, ByteBuffer payload, long flags) throws Exception {
        CompletableFuture<UcpAmData> kept = new CompletableFuture<>();
        to.worker.setAmRecvHandler(1, (header, length, data, sender) -> {
            kept.complete(data);
            return STATUS.UCS_INPROGRESS;
        });
        from.peer.sendAmNonBlocking(1, null, payload, flags, null);
        to.progressUntil(kept::isDone);
        return kept.join();
    }

    private static UcpTagMessage claim(Side side, long tag) throws Exception {
        side.progressUntil(() -> side.worker.tagProbeNonBlocking(tag, EXACT, false) != null);
        return side.worker.tagProbeNonBlocking(tag, EXACT, true);
    }

    private static void assertArrives(int size, long address, UcpRequest receive) throws InterruptedException {
        assertEquals(size, receive.await().getRecvSize());
        assertEquals(pattern(size), Cuda.read(address, size));
    }

    @OnEachTransport
    void everyOperationMovesItBetweenProcesses(String transport) throws Exception {
        try (Link near = new Link(transport, GpuTest::farSide)) {
            for (int size : SIZES) {
                long data = Cuda.of(pattern(size));
                sendMessages(near.peer, data, size);
                putAndGet(near, data, size);
            }
            long byIpc = near.worker.getCounter(UcpCounter.named("gpu_ipc_bytes"));
            assertEquals(transport.equals("shm"), byIpc > 0);
        }
    }

    private static void sendMessages(UcpEndpoint peer, long data, int size) throws InterruptedException {
        ByteBuffer header = text("head");
        long[] halves = {data, data + size / 2};
        long[] sizes = {size / 2, size - size / 2};
        peer.sendTaggedNonBlocking(data, size, 1, null).await();
        peer.sendTaggedNonBlocking(halves, sizes, 2, null, UCS_MEMORY_TYPE_CUDA).await();
        peer.sendTaggedSyncNonBlocking(data, size, 3, null, ON_GPU).await();
        peer.sendTaggedNonBlocking(data, size, 4, null, UCS_MEMORY_TYPE_CUDA).await();
        peer.sendAmNonBlocking(1, at(header), 4, data, size, UCP_AM_SEND_FLAG_RNDV, null, UCS_MEMORY_TYPE_CUDA)
                .await();
        peer.sendAmNonBlocking(1, at(header), 4, data, size, UCP_AM_SEND_FLAG_EAGER, null).await();
        peer.sendStreamNonBlocking(data, size, null).await();
        peer.sendStreamNonBlocking(halves, sizes, null, ON_GPU).await();

        long[] mixed = {at(header), data};
        long[] lengths = {4, size};
        peer.sendFramesNonBlocking(mixed, lengths, null, null).await();
        UcpRequest call = peer.callNonBlocking(5, mixed, lengths, null, null).await();
        assertEquals(List.of(pattern(size)), List.of(call.getFrames()));
        Reference.reachabilityFence(header);
    }

    private static void putAndGet(Side near, long data, int size) throws InterruptedException {
        long back = Cuda.allocate(size);
        assertArrives(size, back, near.peer.recvTaggedNonBlocking(back, size, 6, EXACT, null, ON_GPU));
        try (UcpRemoteKey key = near.peer.unpackRemoteKey(near.receive(7, 4096))) {
            near.peer.putNonBlockingImplicit(data, size, key.getAddress(), key);
            near.peer.flushNonBlocking(null).await();
            long got = Cuda.allocate(size);
            near.peer.getNonBlocking(key.getAddress(), key, got, size, null, UCS_MEMORY_TYPE_CUDA).await();
            assertEquals(pattern(size), Cuda.read(got, size));
        }
        near.cue();
    }

    private static void farSide(Side far) throws Exception {
        for (int size : SIZES) {
            long[] rooms = LongStream.range(0, 8).map(it -> Cuda.allocate(size)).toArray();
            List<UcpRequest> fetches = new ArrayList<>();
            // As spark-rapids does: the payload goes to the GPU with no hint.
            far.worker.setAmRecvHandler(1, (header, length, data, sender) -> {
                assertEquals("head", text(UcxUtils.getByteBufferView(header, length)));
                fetches.add(data.receive(rooms[fetches.size()], null));
                return STATUS.UCS_OK;
            });
            assertArrives(size, rooms[2], far.worker.recvTaggedNonBlocking(rooms[2], size, 1, EXACT, null));
            long[] split = {rooms[3], rooms[3] + 3};
            long[] sizes = {3, size - 3};
            assertArrives(size, rooms[3], far.worker.recvTaggedNonBlocking(split, sizes, 2, EXACT, null));
            assertArrives(size, rooms[4], far.worker.recvTaggedMessageNonBlocking(rooms[4], size, claim(far, 3), null));
            assertEquals(pattern(size), far.receive(4, size));
            far.progressUntil(() -> fetches.size() == 2);
            assertArrives(size, rooms[0], fetches.get(0));
            assertArrives(size, rooms[1], fetches.get(1));
            long all = UCP_STREAM_RECV_FLAG_WAITALL;
            assertArrives(size, rooms[5], far.peer.recvStreamNonBlocking(rooms[5], size, all, null));
            split = new long[] {rooms[6], rooms[6] + 3};
            assertArrives(size, rooms[6], far.peer.recvStreamNonBlocking(split, sizes, all, null, ON_GPU));

            List<ByteBuffer> frames = List.of(text("head"), pattern(size));
            assertEquals(frames, List.of(far.peer.recvFramesNonBlocking(null).await().getFrames()));
            UcpCall call = far.peer.recvCallNonBlocking(null).await().getCall();
            assertEquals(frames, List.of(call.getFrames()));
            call.reply(new long[] {rooms[0]}, new long[] {size}, null, ON_GPU).await();

            far.peer.sendTaggedNonBlocking(rooms[1], size, 6, null).await();
            try (UcpMemory memory = far.context.memoryMap(new UcpMemMapParams().setAddress(rooms[7]).setLength(size))) {
                assertEquals(UCS_MEMORY_TYPE_CUDA, memory.getMemType());
                far.send(7, memory.getRemoteKeyBuffer());
                far.awaitCue();
                assertEquals(pattern(size), Cuda.read(rooms[7], size));
            }
        }
    }

    @ParameterizedTest
    @CsvSource({"HOST, 0", "PINNED, 0", "CUDA, 1", "MANAGED, 2"})
    void aRegionOfAnyTypeIsAllocatedAndCopied(UcpMemoryType type, int number) throws Exception {
        try (Side side = Side.alone()) {
            UcpMemMapParams params = new UcpMemMapParams().allocate().setLength(5000);
            UcpMemory memory = side.context.memoryMap(params.setMemoryType(type).setGpu(1));
            long address = memory.getAddress();
            assertEquals(List.of(type, number), List.of(memory.getMemoryType(), memory.getMemType()));
            assertEquals(type == UcpMemoryType.HOST ? -1 : 1, Cuda.gpuOf(address));
            if (number == UCS_MEMORY_TYPE_HOST) {
                assertRefused("overlaps", () -> memory.read(1, UcxUtils.getByteBufferView(address, 8)));
            } else {
                assertRefused("UcpMemory.read", () -> UcxUtils.getByteBufferView(address, 8));
            }

            memory.write(1000, pattern(100));
            memory.write(5000, room(0));
            UcpRequest receive = side.worker.recvTaggedNonBlocking(address + 2000, 100, 1, EXACT, null);
            side.peer.sendTaggedNonBlocking(address + 1000, 100, 1, null, number).await();
            receive.await();
            ByteBuffer back = pattern(110);
            memory.read(2000, back.position(2));
            assertEquals(room(108).put(pattern(100)).clear(), back);

            assertRefused("do not fit", () -> memory.write(4999, room(2)));
            assertRefused("negative", () -> memory.read(-1, room(2)));
            assertRefused("read-only", () -> memory.read(0, room(2).asReadOnlyBuffer()));
            memory.close();
            assertRefused("closed", () -> memory.read(0, room(2)));
            assertEquals(-1, Cuda.gpuOf(address));
        }
    }

    @Test
    void theDriverIsStartedOnlyOnRequestAndBuffersNeverAskIt() throws Exception {
        Child.run(() -> {
                    try (Side side = Side.alone()) {
                        ByteBuffer data = pattern(100);
                        side.peer.sendTaggedNonBlocking(at(data), 100, 1, null).await();
                        assertEquals(data, side.receive(1, 100));
                        assertFalse(Files.readString(Path.of("/proc/self/maps")).contains("libcuda"));

                        assertEquals(0b111, side.context.getMemoryTypesMask());
                        long calls = Cuda.count("calls");
                        side.send(2, data);
                        side.peer.sendTaggedNonBlocking(at(data), 100, 2, null, UCS_MEMORY_TYPE_HOST).await();
                        side.peer.sendFramesNonBlocking(Kit.frames(data, ByteBuffer.allocate(9)), null).await();
                        assertEquals(List.of(data, data), List.of(side.receive(2, 100), side.receive(2, 100)));
                        side.peer.recvFramesNonBlocking(null).await();
                        keptPayload(side, side, data, 0).receive(room(100), null).await();
                        assertEquals(List.of(calls, 0L), List.of(Cuda.count("calls"), Cuda.count("contexts")));
                    }
                })
                .close();
    }

    @Test
    void aLongListOfFramesHasItsLengthsInHostMemory() throws Exception {
        try (Side side = Side.alone()) {
            long[] addresses = new long[3000];
            long[] sizes = new long[3000];
            Arrays.fill(addresses, Cuda.of(pattern(9)));
            sizes[0] = 9;
            sizes[2999] = 9;
            side.peer.sendFramesNonBlocking(addresses, sizes, null, ON_GPU);
            ByteBuffer[] got = side.peer.recvFramesNonBlocking(null).await().getFrames();
            assertEquals(List.of(pattern(9), room(0), pattern(9)), List.of(got[0], got[1], got[2999]));
        }
    }

    @Test
    void mistakesAreRefusedAndUseUpNoMessage() throws Exception {
        try (Side side = Side.alone()) {
            UcpEndpoint peer = side.peer;
            long gpu = Cuda.allocate(64);
            ByteBuffer host = room(64);
            UcpRequestParams afterDefault = new UcpRequestParams().setStream(0);
            UcpMemMapParams cuda = new UcpMemMapParams().allocate().setMemoryType(UCS_MEMORY_TYPE_CUDA);
            assertRefused("not cuda", () -> peer.sendTaggedNonBlocking(at(host), 64, 1, null, ON_GPU));
            assertRefused("reach past", () -> peer.sendTaggedNonBlocking(gpu, 16 * MIB, 1, null));
            assertRefused("follow a stream", () -> peer.sendStreamNonBlocking(at(host), 64, null, afterDefault));
            assertRefused("header", () -> peer.sendAmNonBlocking(1, gpu, 8, at(host), 8, 0, null));
            assertRefused("header", () -> peer.sendAmNonBlocking(1, gpu, 8, 0, 0, 0, null, afterDefault));
            assertRefused("no GPU 2", () -> side.context.memoryMap(cuda.setGpu(2)));
            assertRefused("fixed", () -> side.context.memoryMap(cuda.fixed()));

            side.send(1, pattern(64));
            UcpTagMessage message = claim(side, 1);
            assertRefused("reach past", () -> side.worker.recvTaggedMessageNonBlocking(gpu, 16 * MIB, message, null));
            assertArrives(64, gpu, side.worker.recvTaggedMessageNonBlocking(gpu, 64, message, null, afterDefault));

            for (long flags : new long[] {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
                long handle = keptPayload(side, side, pattern(100), flags).getDataHandle();
                assertRefused("not cuda", () -> side.worker.recvAmDataNonBlocking(handle, at(host), 64, null, ON_GPU));
                long room = Cuda.allocate(64);
                assertFails(ErrorKind.TRUNCATED, side.worker.recvAmDataNonBlocking(handle, room, 64, null, ON_GPU));
                assertEquals(pattern(100).limit(64), Cuda.read(room, 64));
                assertRefused("no active message", () -> side.worker.amDataRelease(handle));
            }

            UcpRequest asked = peer.callNonBlocking(1, Kit.frames(), null);
            UcpCall call = peer.recvCallNonBlocking(null).await().getCall();
            assertRefused("not cuda", () -> call.reply(new long[] {at(host)}, new long[] {64}, null, ON_GPU));
            assertTrue(assertFails(ErrorKind.REJECTED, asked).getMessage().contains("could not reply"));
        }
    }
}
