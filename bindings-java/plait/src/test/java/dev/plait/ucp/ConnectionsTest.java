package dev.plait.ucp;

import static dev.plait.ucp.Kit.EXACT;
import static dev.plait.ucp.Kit.MIB;
import static dev.plait.ucp.Kit.assertFails;
import static dev.plait.ucp.Kit.assertRefused;
import static dev.plait.ucp.Kit.frames;
import static dev.plait.ucp.Kit.number;
import static dev.plait.ucp.Kit.pattern;
import static dev.plait.ucp.Kit.room;
import static dev.plait.ucp.Kit.text;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.plait.ErrorKind;
import dev.plait.UcxCallback;
import dev.plait.UcxException;
import dev.plait.ucs.UcsConstants.MEMORY_TYPE;
import dev.plait.ucs.UcsConstants.STATUS;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** How connections are made, and how they end. */
class ConnectionsTest extends Checked {
    private static final List<Integer> RESET = List.of(STATUS.UCS_ERR_CONNECTION_RESET);

    /** With UCX's reports 4725 and 8585. */
    @Test
    void aListenerSeesItsClientAndMayGiveItToAnotherWorker() throws Exception {
        try (Side server = new Side("tcp");
                Side client = new Side("shm")) {
            UcpWorker caller = client.context.newWorker(new UcpWorkerParams().setClientId(-5));
            UcpWorker other = server.context.newWorker(new UcpWorkerParams()).startProgressThread();
            List<UcpConnectionRequest> requests = new ArrayList<>();
            UcpListener listener = server.listen(requests::add);
            InetSocketAddress address = listener.getAddress();
            UcpEndpoint out = caller.newEndpoint(client.minding()
                    .setSocketAddress(address)
                    .setLocalSocketAddress(Side.loopback(0))
                    .sendClientId());
            assertNull(out.getPath());
            UcpRequest flush = out.flushNonBlocking(null);
            caller.startProgressThread();
            server.progressUntil(() -> !requests.isEmpty());
            UcpConnectionRequest request = requests.get(0);
            assertEquals(-5, request.getClientId());
            UcpEndpoint in = other.newEndpoint(server.minding().setConnectionRequest(request));
            assertRefused("accepted or rejected", request::reject);
            flush.await();

            assertEquals(List.of(address, address), List.of(out.getRemoteAddress(), in.getLocalAddress()));
            assertEquals(out.getLocalAddress(), in.getRemoteAddress());
            assertEquals("tcp", out.getPath().getTransport());
            assertFalse(out.getPath().getPassedOver().get("shm").isEmpty());

            UcpListenerParams again =
                    new UcpListenerParams().setSockAddr(address).setConnectionHandler(it -> {});
            assertFails(ErrorKind.ADDRESS_IN_USE, () -> server.worker.newListener(again));
            listener.close();
            server.worker.newListener(again).close();
            out.sendTaggedNonBlocking(text("still"), 1, null);
            assertEquals(
                    5, in.recvTaggedNonBlocking(room(8), 1, EXACT, null).await().getRecvSize());
        }
    }

    @Test
    void aClientPastTheBacklogIsRefused() throws Exception {
        assertRefused("at least 1", () -> new UcpListenerParams().setBacklog(0));
        try (Side server = new Side("tcp");
                Side client = new Side("tcp")) {
            UcpListener listener = server.worker.newListener(new UcpListenerParams()
                    .setSockAddr(Side.loopback(0))
                    .setBacklog(1)
                    .setConnectionHandler(it -> server.worker.newEndpoint(server.minding().setConnectionRequest(it))));
            UcpRequest one = client.dial(listener.getAddress()).flushNonBlocking(null);
            UcpRequest other = client.dial(listener.getAddress()).flushNonBlocking(null);
            client.progressUntil(() -> one.isCompleted() || other.isCompleted());
            boolean isOneRefused = one.isCompleted();
            assertFails(ErrorKind.LIMIT, isOneRefused ? one : other);
            server.worker.startProgressThread();
            (isOneRefused ? other : one).await();
        }
    }

    /** Its status is that of {@code PEER_LOST} too. */
    @Test
    void aCallbackThatLeavesErrorsAloneThrowsAGracefulEndAsClosed() throws Exception {
        try (Side side = new Side("tcp")) {
            UcpEndpoint client = side.dial(side.listen());
            client.flushNonBlocking(null).await();
            side.peer.recvTaggedNonBlocking(room(8), 1, EXACT, new UcxCallback());
            assertFails(ErrorKind.CLOSED, () -> {
                client.shutdownNonBlocking(null);
                side.progressUntil(() -> false);
            });
        }
    }

    @Test
    void ipv6Works() throws Exception {
        try (Side side = new Side("tcp")) {
            UcpListener listener = side.worker.newListener(new UcpListenerParams()
                    .setSockAddr(new InetSocketAddress("::1", 0))
                    .setConnectionHandler(
                            it -> side.worker.newEndpoint(side.minding().setConnectionRequest(it))));
            UcpEndpoint out = side.dial(listener.getAddress());
            out.flushNonBlocking(null).await();
            assertEquals(InetAddress.getByName("::1"), out.getLocalAddress().getAddress());
        }
    }

    @Test
    void aClientThatIsNotServedLearnsWhy() throws Exception {
        try (Side side = new Side("shm")) {
            UcpListener refusing = side.listen(UcpConnectionRequest::reject);
            assertFails(ErrorKind.REJECTED, side.dial(refusing.getAddress()).flushNonBlocking(null));

            UcpListener broken = side.listen(request -> {
                throw new IllegalStateException("broken");
            });
            UcpRequest flush = side.dial(broken.getAddress()).flushNonBlocking(null);
            assertThrows(IllegalStateException.class, () -> side.worker.progressRequest(flush));
            assertFails(ErrorKind.REJECTED, flush);

            refusing.close();
            assertFails(ErrorKind.UNREACHABLE, side.dial(refusing.getAddress()).flushNonBlocking(null));
            side.progressUntil(() -> side.errors.size() == 3);
            assertEquals(
                    List.of(STATUS.UCS_ERR_REJECTED, STATUS.UCS_ERR_REJECTED, STATUS.UCS_ERR_UNREACHABLE), side.errors);

            side.worker.newEndpoint(new UcpEndpointParams()
                    .setSocketAddress(refusing.getAddress())
                    .setName("bare"));
            UcxException unhandled = assertFails(ErrorKind.UNREACHABLE, () -> side.progressUntil(() -> false));
            assertTrue(unhandled.getMessage().contains("bare"), unhandled.getMessage());
        }
    }

    /** With UCX's report 5175. */
    @OnEachTransport
    void workersPairByAddressAndAnswerOnReplyEndpoints(String transport) throws Exception {
        try (Link link = new Link(transport, far -> {
            far.send(1, far.worker.getAddress());
            UcpEndpoint paired = far.reach(far.receive(1, 4096));
            paired.sendTaggedNonBlocking(text("paired"), 2, null);
            far.send(2, text("socket"));
            ByteBuffer room = room(6);
            paired.recvStreamNonBlocking(room, UcpConstants.UCP_STREAM_RECV_FLAG_WAITALL, null)
                    .await();
            assertEquals("stream", text(room));

            UcpEndpoint unasked = far.reach(far.receive(1, 4096));
            unasked.sendAmNonBlocking(1, null, null, UcpConstants.UCP_AM_SEND_FLAG_REPLY, null);
            unasked.closeNonBlockingFlush().await();
            far.worker.recvTaggedNonBlocking(room, 3, EXACT, null).await();
            assertEquals("answer", text(room));
        })) {
            ByteBuffer address = link.receive(1, 4096);
            UcpEndpoint paired =
                    link.reach(ByteBuffer.allocate(5000).put(address).clear());
            link.send(1, link.worker.getAddress());
            assertEquals("socket", text(link.receive(2, 6)));
            assertSame(
                    paired,
                    link.worker
                            .recvTaggedNonBlocking(room(6), 2, EXACT, null)
                            .await()
                            .getSender());
            assertEquals(transport, paired.getPath().getTransport());
            assertEquals(
                    STATUS.UCS_ERR_NOT_CONNECTED,
                    assertThrows(UcxException.class, paired::getRemoteAddress).getStatus());
            paired.sendStreamNonBlocking(text("stream"), null);

            List<UcpEndpoint> askers = new ArrayList<>();
            link.worker.setAmRecvHandler(1, (header, headerSize, data, from) -> askers.add(from) ? 0 : 1);
            link.send(1, link.worker.getAddress());
            link.progressUntil(() -> !askers.isEmpty() && askers.get(0).getError() != null);
            UcpEndpoint reply = askers.get(0);
            reply.sendTaggedNonBlocking(text("answer"), 3, null).await();
            // It goes by itself when its peer has.
            link.progressUntil(() -> reply.getNativeId() == null);
            assertFails(ErrorKind.PEER_LOST, () -> reply.sendTaggedNonBlocking(text("late"), 3, null));
            reply.closeNonBlockingForce().await();
        }
    }

    /** UCX's report 7531. */
    @OnEachTransport
    void aPeersDeathWakesASleeperAndFailsOnlyItsOperations(String transport) throws Exception {
        try (Link link = new Link(transport, far -> {
            far.cue();
            Thread.sleep(Long.MAX_VALUE);
        })) {
            link.awaitCue();
            List<UcpRequest> its = List.of(
                    link.peer.sendTaggedNonBlocking(room(8 * MIB), 1, null),
                    link.peer.recvTaggedNonBlocking(room(8), 1, EXACT, null),
                    link.peer.recvStreamNonBlocking(room(8), 0, null),
                    link.peer.recvFramesNonBlocking(null),
                    link.peer.callNonBlocking(1, frames(), null));
            UcpRequest anyones = link.worker.recvTaggedNonBlocking(room(8), null);
            CompletableFuture.runAsync(link.child::kill, CompletableFuture.delayedExecutor(100, MILLISECONDS));
            while (link.errors.isEmpty()) {
                if (link.worker.progress() == 0) {
                    link.worker.waitForEvents();
                }
            }
            its.forEach(request -> assertFails(ErrorKind.PEER_LOST, request));
            assertFails(ErrorKind.PEER_LOST, link.peer.sendTaggedNonBlocking(room(8), 1, null));
            assertEquals(ErrorKind.PEER_LOST, link.peer.getError().getKind());
            assertSame(
                    link.peer.getError(),
                    assertThrows(CompletionException.class, link.peer.ended()::join)
                            .getCause());
            assertFalse(anyones.isCompleted());
            assertEquals(RESET, link.errors);
        }
    }

    /** ucx-py's report 772. */
    @OnEachTransport
    void aPeerThatClosesWithoutSendingEndsTheWait(String transport) throws Exception {
        try (Link link = new Link(transport, far -> far.peer.close())) {
            assertFails(ErrorKind.CLOSED, link.peer.recvTaggedNonBlocking(room(8), 0, 0, null));
            link.peer.ended().get();
            assertEquals(ErrorKind.CLOSED, link.peer.getError().getKind());
            assertEquals(RESET, link.errors);
        }
    }

    /** UCX's report 7140, with each way to close. */
    @ParameterizedTest
    @CsvSource({"shm,close", "tcp,close", "shm,flush", "tcp,flush", "shm,drain", "tcp,drain"})
    void allThatWasSentBeforeACloseAndExitArrives(String transport, String way) throws Exception {
        try (Link link = new Link(transport, far -> {
            for (int i = 0; i < 1000; i++) {
                far.peer.sendTaggedNonBlocking(number(i), 1, null);
            }
            if (way.equals("drain")) {
                far.peer.closeNonBlockingDrain().await();
                Runtime.getRuntime().halt(0);
            } else if (way.equals("flush")) {
                far.peer.closeNonBlockingFlush().await();
            }
            far.peer.close();
        })) {
            link.peer.flushNonBlocking(null).await();
            Thread.sleep(300);
            for (int i = 0; i < 1000; i++) {
                assertEquals(number(i), link.receive(1, 8));
            }
            assertFails(ErrorKind.CLOSED, link.peer.recvTaggedNonBlocking(room(8), 0, 0, null));
        }
    }

    /** JUCX programs close one worker's endpoint while the other worker stands still. */
    @OnEachTransport
    void aFlushingCloseNeedsNothingOfThePeer(String transport) throws Exception {
        try (Side one = new Side(transport);
                Side two = new Side(transport)) {
            one.peer = one.reach(two.worker.getAddress());
            UcpRequest large = one.peer.sendTaggedNonBlocking(pattern(MIB), 1, null);
            one.peer.closeNonBlockingFlush().await();
            assertFalse(large.isCompleted());
            one.worker.startProgressThread();
            ByteBuffer room = room(MIB);
            two.worker.startProgressThread().recvTaggedNonBlocking(room, null).await();
            assertEquals(pattern(MIB), room);
            large.await();
        }
    }

    @OnEachTransport
    void framesWaitForAnEndpointThatIsMadeAfterTheirSenderHasClosed(String transport) throws Exception {
        try (Side one = new Side(transport);
                Side two = new Side(transport)) {
            two.worker.startProgressThread();
            one.peer = one.reach(two.worker.getAddress());
            one.peer.sendFramesNonBlocking(frames(text("kept")), null);
            one.peer.closeNonBlockingDrain().await();
            one.progressBriefly();
            two.peer = two.reach(one.worker.getAddress());
            assertEquals(
                    "kept", text(two.peer.recvFramesNonBlocking(null).await().getFrames()[0]));
            assertFails(ErrorKind.CLOSED, two.peer.recvFramesNonBlocking(null));
        }
    }

    @Test
    void settingsGoByPlaitsNamesOrByUcxs() {
        try (UcpContext context = new UcpContext(new UcpParams()
                .setConfig("TLS", "tcp")
                .setConfig("ZCOPY_THRESH", "1")
                .setConfig("max_rails", "1"))) {
            assertEquals(
                    List.of("tcp", "1"), List.of(context.getSetting("transports"), context.getSetting("max_rails")));
            assertTrue(MEMORY_TYPE.isMemTypeSupported(context.getMemoryTypesMask(), MEMORY_TYPE.UCS_MEMORY_TYPE_HOST));
            assertFalse(MEMORY_TYPE.isMemTypeSupported(context.getMemoryTypesMask(), MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA));
        }
        assertRefused("transports", () -> new UcpContext(new UcpParams().setConfig("transprots", "tcp")));
        assertRefused("soon", () -> new UcpContext(new UcpParams().setConfig("spin_time", "soon")));
    }

    @Test
    void aWorkersAddressIsReadFromThePositionOrElseTheStart() throws Exception {
        try (Side side = new Side("shm")) {
            int size = side.worker.getAddress().remaining();
            for (ByteBuffer address : List.of(
                    room(size).put(side.worker.getAddress()),
                    room(4096).put(side.worker.getAddress()),
                    room(4096).position(9).put(side.worker.getAddress()).position(9))) {
                side.reach(address).sendTaggedNonBlocking(room(8), 1, null);
                side.worker.recvTaggedNonBlocking(room(8), null).await();
            }
        }
    }
}
