"""Listening, connecting, ending and failing."""

import asyncio
import contextlib
import errno
import logging
import pickle
import socket
import threading
import time

import kit
import numpy as np
import plait
import pytest
from kit import SOON, idle, outcome, script
from plait import blocking


async def test_a_handler_s_endpoint_closes_when_it_returns():
    async def echo(ep):
        await ep.send(await ep.recv())

    array, out = np.arange(10**6), np.zeros(10**6, int)
    listener = await plait.listen("127.0.0.1", 0, echo)
    async with await plait.connect("127.0.0.1", listener.port) as ep:
        await ep.send(array)
        await ep.recv_into(out)
        with pytest.raises(plait.ClosedError):
            await ep.recv()
    listener.close()
    assert (out == array).all() and ep.path is None


@pytest.mark.parametrize("host", ["localhost", "::1", "[::1]"])
async def test_hosts_are_names_or_addresses_and_ports_can_be_used_again(host):
    async with await plait.listen(host, 0, lambda ep: ep.send(b"hello")) as listener:
        assert listener.host in ("127.0.0.1", "::1")
        assert await (await plait.connect(host, listener.port)).recv() == b"hello"
        with pytest.raises(plait.AddressInUseError) as caught:
            await plait.listen(listener.host, listener.port)
        assert caught.value.errno == errno.EADDRINUSE
    with pytest.raises(ConnectionRefusedError):
        await plait.connect(host, listener.port)
    (await plait.listen(host, listener.port)).close()
    with pytest.raises(ValueError, match="65535"):
        await plait.connect(host, 65536)


async def test_no_host_is_every_interface_by_both_versions_of_ip(flavour, isolated):
    listener = await kit.worker(flavour, "tcp").listen(None, 0)
    assert listener.host == "::"
    for host in "127.0.0.1", "::1":
        connecting = plait.connect(host, listener.port)
        ep = await listener.accept(timeout=60)
        assert (ep.path.local_address, ep.path.peer_address[0]) == ((host, listener.port), host)
        await connecting
    with pytest.raises(plait.AddressInUseError):
        await plait.listen(None, listener.port)


def test_no_host_is_ipv4_on_a_machine_with_no_ipv6(isolated):
    process = script("""
        import ctypes, errno, platform, socket, struct
        import plait.blocking

        # A seccomp filter gives this process the answer of a kernel that has no IPv6.
        LOAD, IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
        steps = [
            (LOAD, 0, 0, 0),
            (IF_EQUAL, 0, 3, {"x86_64": 41, "aarch64": 198}[platform.machine()]),  # socket
            (LOAD, 0, 0, 16),
            (IF_EQUAL, 0, 1, socket.AF_INET6),
            (RETURN, 0, 0, FAIL | errno.EAFNOSUPPORT),
            (RETURN, 0, 0, ALLOW),
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in steps))
        prctl, NO_NEW_PRIVS, SECCOMP = ctypes.CDLL(None).prctl, 38, 22
        assert prctl(NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        assert prctl(SECCOMP, ctypes.c_ulong(2), program) == 0

        with plait.blocking.listen(None, 0, lambda ep: ep.send(b"hello")) as listener:
            print(listener.host, plait.blocking.connect("127.0.0.1", listener.port).recv())
    """)
    assert outcome(process) == (0, "0.0.0.0 b'hello'\n", "")


async def test_a_client_can_choose_its_local_address():
    with blocking.listen("127.0.0.1", 0, lambda ep: ep.wait_ended()) as listener:
        to, here = ("127.0.0.1", listener.port), ("127.0.0.5", 0)
        async with await plait.connect(*to, local_address=here) as ep:
            assert ep.path.local_address[0] == "127.0.0.5"
        with blocking.connect(*to, local_address=here) as ep:
            assert ep.path.local_address[0] == "127.0.0.5"
        for wrong, cause in (("localhost", 0), "an IP address"), (("127.0.0.1", -1), "65535"):
            with pytest.raises(plait.InvalidInputError, match=cause):
                plait.connect(*to, local_address=wrong)
        with pytest.raises(plait.UnreachableError, match="another IP version"):
            await plait.connect(*to, local_address=("::1", 0))


@pytest.mark.parametrize("module", [plait, blocking])
async def test_a_client_can_be_accepted_on_another_worker(module, transport):
    first, closed, other = kit.worker("asyncio", transport), blocking.Worker(), module.Worker()
    closed.close()
    async with await first.listen("127.0.0.1", 0) as listener:
        connecting = plait.connect("127.0.0.1", listener.port)
        client = await listener.incoming()
        # Neither mistake spends the client.
        with pytest.raises(plait.ClosedError):
            client.accept(worker=closed)
        with pytest.raises(TypeError):
            client.accept(worker=listener)
        ep = client.accept(worker=other)
    await first.close()
    assert type(ep) is module.Endpoint and ep.path.transport == transport
    await (await connecting).send(b"hello")
    assert await kit.wrapped(other).recv(timeout=60) == b"hello"


async def test_a_listener_can_look_at_a_client_and_reject_it():
    async with await plait.listen("127.0.0.1", 0) as listener:
        with pytest.raises(TimeoutError):
            await listener.accept(timeout=SOON)
        connecting = plait.connect("127.0.0.1", listener.port, client_id=7)
        client = await listener.incoming()
        assert (client.client_id, client.path.peer_address[0]) == (7, "127.0.0.1")
        client.reject()
        with pytest.raises(plait.RejectedError):
            await connecting
        with pytest.raises(ValueError, match="accepted or rejected"):
            client.accept()
        accepting = listener.accept()
    with pytest.raises(plait.ClosedError):
        await accepting


async def test_a_handler_s_exception_is_reported_and_the_listener_goes_on():
    async def divide(ep):
        await ep.send_pickle(1 / await ep.recv_pickle())

    problems = []
    asyncio.get_running_loop().set_exception_handler(lambda _, it: problems.append(it["exception"]))
    listener = await plait.listen("127.0.0.1", 0, divide)
    serving = asyncio.create_task(listener.serve_forever())
    eps = [await plait.connect("127.0.0.1", listener.port) for _ in range(3)]
    await eps[0].close()
    await eps[1].send_pickle(0)
    with pytest.raises(plait.ClosedError):
        await eps[1].recv()
    await eps[2].send_pickle(4)
    assert await eps[2].recv_pickle() == 0.25
    assert list(map(type, problems)) == [ZeroDivisionError]
    listener.close()
    await serving


def test_a_blocking_listener_gives_each_client_a_thread(monkeypatch):
    def divide(ep):
        ep.send_pickle(1 / ep.recv_pickle())

    problems = []
    monkeypatch.setattr(threading, "excepthook", lambda it: problems.append(it.exc_type))
    with blocking.listen("127.0.0.1", 0, divide) as listener:
        with blocking.connect("localhost", listener.port) as first:
            with blocking.connect("127.0.0.1", listener.port) as second:
                second.send_pickle(0)
                with pytest.raises(plait.ClosedError):
                    second.recv()
            first.send_pickle(4)
            assert first.recv_pickle() == 0.25
    listener.serve_forever()
    kit.until(lambda: problems == [ZeroDivisionError])


async def leaves(ep):
    await ep.recv()


async def test_waits_end_when_the_peer_closes_without_sending(meet):
    ep = await meet(leaves)
    await ep.send(b"")
    for verb in ep.recv, ep.probe, ep.am_recv, ep.recv_frames, ep.recv_request:
        with pytest.raises(plait.ClosedError, match="closed"):
            await verb()
    await ep.wait_ended()
    await ep.close()
    await ep.close()


async def test_a_sleeper_wakes_when_its_peer_is_killed(meet, spawn):
    ep = await meet(idle)
    assert not ep.ended
    killer = threading.Timer(0.1, spawn.kill, [meet.process])
    killer.start()
    with pytest.raises(ConnectionResetError) as caught:
        await ep.recv()
    killer.join()
    assert ep.ended and caught.value.kind == "PeerLost"
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (plait.PeerLostError, str(caught.value))
    with pytest.raises(plait.PeerLostError):
        await ep.close()


async def sends_a_thousand(ep):
    for number in range(1000):
        await ep.send(b"%d" % number)


async def test_a_late_reader_gets_everything_and_then_the_end(meet):
    ep = await meet(sends_a_thousand)
    time.sleep(0.3)
    assert [int(await ep.recv()) for _ in range(999)] == list(range(999))
    await ep.wait_ended()
    await ep.close()
    data, envelope = await meet.worker.recvfrom()
    assert (data, envelope.sender) == (b"999", ep)
    with pytest.raises(plait.ClosedError):
        await envelope.sender.send(b"")


async def test_closing_a_worker_ends_all_that_is_pending():
    async with plait.Worker() as worker:
        listener = await worker.listen("127.0.0.1", 0)
        connecting = plait.connect("127.0.0.1", listener.port)
        ep, client = await listener.accept(), await connecting
        pending = [worker.recv(), worker.joined(), listener.accept(), ep.send(bytes(kit.LARGE), 1)]
        pending = asyncio.gather(*pending, return_exceptions=True)
        await ep.send(b"last")
    assert set(map(type, await pending)) == {plait.ClosedError}
    assert await client.recv() == b"last"
    await client.wait_ended()
    for verb in worker.recv, lambda: worker.connect("127.0.0.1", 1):
        with pytest.raises(plait.ClosedError, match="worker"):
            await verb()


async def test_the_path_says_why_a_transport_was_passed_over():
    async with await plait.listen("127.0.0.1", 0, idle) as listener:
        ep = await plait.Worker(transports=["tcp"]).connect("127.0.0.1", listener.port)
        assert (ep.path.transport, ep.path.peer_address) == ("tcp", ("127.0.0.1", listener.port))
        assert "transports" in ep.path.passed_over["shm"]
        assert repr(ep) == f"<plait.Endpoint to 127.0.0.1:{listener.port} by tcp>"
        await ep.close()


def test_settings_are_keywords():
    settings = blocking.Worker(spin_time=1e-5, direct_copy=False, eager_budget=1 << 20).settings
    assert [settings[it] for it in ("spin_time", "direct_copy", "eager_budget")] == [
        "10us",
        "off",
        "1 MiB",
    ]
    for wrong in {"spin": 1}, {"max_rails": 9}, {"transports": None}:
        with pytest.raises(ValueError, match=next(iter(wrong))):
            plait.Worker(**wrong)


async def test_events_of_the_service_thread_reach_logging(caplog):
    caplog.set_level(logging.DEBUG, "plait")
    async with await plait.listen("127.0.0.1", 0, idle) as listener:
        with socket.create_connection(("127.0.0.1", listener.port)) as stray:
            stray.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            with contextlib.suppress(ConnectionResetError):
                assert stray.recv(100) == b""
        await (await plait.connect("127.0.0.1", listener.port)).close()
    dropped = [it for it in caplog.records if "dropped an incoming connection" in it.message]
    assert [(it.name, it.levelname) for it in dropped] == [("plait", "DEBUG")]


def test_running_out_of_descriptors_names_the_limit_and_passes():
    process = script("""
        import asyncio, plait, resource
        async def main():
            listener = await plait.listen("127.0.0.1", 0, lambda ep: ep.wait_ended())
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            try:
                workers = []
                while True:
                    workers.append(plait.Worker())
            except plait.LimitError as error:
                print(error)
            workers.clear()
            await (await plait.connect("127.0.0.1", listener.port)).close()
        asyncio.run(main())
    """)
    status, output, errors = outcome(process)
    assert (status, errors) == (0, "") and "limit of 64 open files" in output


@pytest.mark.parametrize("closes_worker", [False, True])
async def test_any_close_waits_for_a_detached_send(closes_worker, transport):
    worker = kit.worker("asyncio", transport)
    async with await plait.listen("127.0.0.1", 0) as listener:
        ep, peer = await asyncio.gather(
            worker.connect("127.0.0.1", listener.port), listener.accept()
        )
    ep.send(bytes(kit.LARGE)).detach()
    for _ in range(2):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for((worker if closes_worker else ep).close(), SOON)
    assert await asyncio.gather(ep.close(), peer.recv()) == [None, bytes(kit.LARGE)]
