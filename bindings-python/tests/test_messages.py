"""Each kind of message, between processes, in each flavour and on each transport."""

import kit
import plait
import pytest
from kit import LARGE, SOON, echo, noise


async def test_messages_of_any_size_come_back(meet):
    ep = await meet(echo)
    for size in 0, 1, 8, 41, 5000, 70_000, LARGE:
        await ep.send(noise(size, size))
        answer = await ep.recv()
        assert type(answer) is bytes and answer == noise(size, size)

        await ep.send(noise(size, 1))
        room = bytearray(size + 3)
        assert await ep.recv_into(room) == size
        assert room == noise(size, 1) + bytes(3)

        await ep.send(noise(size, 2))
        view = await ep.recv(copy=False)
        assert not view.readonly and view == noise(size, 2)
    await ep.close()


async def test_tags_masks_and_probes_choose_the_message(meet):
    ep = await meet(echo)
    assert ep.probe_nowait(mask=0) is None
    for tag in 0x11, 0x22, 0x23, 2**64 - 1:
        await ep.send(b"x" * (tag % 256), tag)
    assert await ep.recv(tag=2**64 - 1) == b"x" * 255

    envelope = await ep.probe(tag=0x20, mask=0xF0)
    assert (envelope.tag, envelope.nbytes, envelope.sender) == (0x22, 0x22, ep)
    assert ep.probe_nowait(tag=0x23).nbytes == 0x23
    # These are over at once, and tell as much as those that wait.
    envelope = await ep.recvfrom_into(bytearray(100), tag=0x20, mask=0xF0)
    assert (envelope.tag, envelope.nbytes) == (0x22, 0x22)
    data, envelope = await meet.worker.recvfrom(mask=0)
    assert (len(data), envelope.tag, envelope.sender) == (0x11, 0x11, ep)

    await ep.send(b"too long")
    room = bytearray(3)
    with pytest.raises(plait.TruncatedError, match="8 bytes does not fit") as caught:
        await ep.recv_into(room)
    assert (room, caught.value.transferred) == (b"too", 3)
    await ep.close()


async def receives_late(ep):
    await ep.recv(tag=1)
    assert await ep.recv(tag=2) == b"second try"


async def test_a_synchronous_send_waits_for_its_receive(meet):
    ep = await meet(receives_late)
    with pytest.raises(TimeoutError):
        await ep.send(b"first try", 2, sync=True, timeout=SOON)
    await ep.send(b"", 1)
    await ep.send(b"second try", 2, sync=True)
    await ep.close()


async def returns_active_messages_and_frames(ep):
    for _ in range(3):
        message = await ep.am_recv(copy=False)
        await message.sender.am_send(message.id + 1, message.payload, header=message.header)
    for _ in range(4):
        await ep.send_frames(await ep.recv_frames(copy=False))


async def test_active_messages_and_frames_come_back(meet):
    ep = await meet(returns_active_messages_and_frames)
    for size, header in (0, None), (100, b"head"), (LARGE, noise(32768)):
        await ep.am_send(size, noise(size), header=header)
        message = await meet.worker.am_recv()
        assert (message.id, message.header, message.sender) == (size + 1, header or b"", ep)
        assert message.payload == noise(size)
    with pytest.raises(ValueError, match="plait's own"):
        await ep.am_send(0xFFFFFF00, b"")
    with pytest.raises(plait.LimitError):
        await ep.am_send(1, b"", header=bytes(32769))
    with pytest.raises(TypeError, match="list of buffers"):
        await ep.send_frames(b"one")

    many = [noise(size % 7, size) for size in range(3000)]
    for frames in [], [b""], [b"a", noise(LARGE), b"", noise(LARGE, 1)], many:
        await ep.send_frames(iter(frames))
        assert await ep.recv_frames() == frames
    await ep.close()


async def sends_three_payloads(ep):
    await ep.am_send(1, b"small", header=b"head")
    with pytest.raises(plait.DeclinedError):
        await ep.am_send(2, noise(LARGE))
    await ep.am_send(3, noise(LARGE))


async def test_a_claimed_payload_is_fetched_or_declined(meet):
    ep = await meet(sends_three_payloads)
    claim, room = await meet.worker.am_claim(), bytearray(LARGE)
    assert (claim.id, claim.header, claim.nbytes, claim.sender) == (1, b"head", 5, ep)
    with pytest.raises(TypeError, match="read-only"):
        await claim.fetch_into(b"12345")
    assert (await claim.fetch_into(room), room[:6]) == (5, b"small\0")
    claim = await ep.am_claim()
    claim.decline()
    with pytest.raises(ValueError, match="fetched or declined"):
        await claim.fetch_into(room)
    assert (await (await ep.am_claim()).fetch_into(room), room) == (LARGE, noise(LARGE))
    await ep.close()


async def answers(ep):
    request = await ep.recv_request()
    assert request.method == 7
    await request.reply([frame.upper() for frame in request.frames])
    with pytest.raises(ValueError, match="answered"):
        await request.reply()
    await (await ep.recv_request()).fail(KeyError("no such thing"))
    await ep.recv_request()
    late = await ep.recv_request()
    request = await ep.recv_request()
    await late.reply([b"late"])
    await request.reply()
    await ep.wait_ended()


async def test_calls_get_their_own_replies(meet):
    ep = await meet(answers)
    assert await ep.call(7, [b"quiet", b"z" * LARGE]) == [b"QUIET", b"Z" * LARGE]
    with pytest.raises(plait.DeclinedError, match="no such thing"):
        await ep.call(8)
    with pytest.raises(plait.DeclinedError, match="unanswered"):
        await ep.call(9)
    with pytest.raises(TimeoutError):
        await ep.call(10, timeout=SOON)
    assert await ep.call(11) == []
    await ep.close()


async def returns_the_stream(ep):
    room = bytearray(100_000)
    while count := await ep.readinto(room):
        await ep.write(memoryview(room)[:count])


async def test_the_stream_reads_like_a_file(meet):
    ep = await meet(returns_the_stream)
    await ep.write(b"abc")
    with pytest.raises(TimeoutError):
        await ep.readexactly(4, timeout=0.2)
    await ep.write(b"defghij")
    assert await ep.readexactly(4) == b"abcd"
    assert await ep.read(0) == b""
    with pytest.raises(ValueError, match="read until none come"):
        await ep.read(-1)
    room = bytearray(3)
    assert (await ep.readinto(room, fill=True), room) == (3, b"efg")
    assert await ep.read(1) == b"h"
    await ep.shutdown()
    with pytest.raises(EOFError) as caught:
        await ep.readexactly(3)
    assert caught.value.partial == b"ij"
    assert (await ep.read(), await ep.readinto(room), ep.ended) == (b"", 0, True)
    await ep.close()
    with pytest.raises(plait.ClosedError):
        await ep.read()


async def comes_by_address(ep, name):
    peer = kit.visit.worker.connect_worker(await ep.recv())
    await peer.send(name, 5)
    assert await peer.recv() == name * 2


async def test_workers_meet_by_address_and_tell_senders_apart(meet, spawn, flavour, transport):
    worker = kit.worker(flavour, transport)
    for name in b"one", b"two":
        ep = await meet(comes_by_address, name)
        await ep.send(worker.address)
        meet.worker.fence()
        await ep.shutdown()
    first, second = await worker.joined(), await worker.joined()
    name = await second.recv(tag=5)
    await second.send(name * 2)
    other, envelope = await worker.recvfrom(tag=5)
    assert {name, other} == {b"one", b"two"}
    assert envelope.sender == first and not envelope.sender == second
    await envelope.sender.send(other * 2)
    assert first.path.transport == transport
    await worker.close()
    with pytest.raises(ValueError, match="address"):
        kit.worker(flavour, transport).connect_worker(b"nonsense")


async def test_a_message_past_the_limit_is_refused(meet):
    ep = await meet(sends_large_then_small, max_allocation="1 MiB")
    with pytest.raises(plait.LimitError, match="max_allocation"):
        await ep.recv()
    assert await ep.recv() == b"small"
    await ep.close()


async def sends_large_then_small(ep):
    await ep.send(noise(LARGE))
    await ep.send(b"small")
