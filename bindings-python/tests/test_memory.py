"""Regions, keys, put, get and atomics."""

import mmap
import pickle
import time

import kit
import numpy as np
import plait
import pytest
from kit import LARGE, is_resizable, noise


async def owns(ep, is_allocated):
    worker = kit.visit.worker
    region = worker.allocate(LARGE) if is_allocated else worker.register(bytearray(LARGE))
    with region:
        memoryview(region)[-5:] = b"owner"
        await ep.send(bytes(region.key))
        assert await ep.recv() == b"fenced"
        assert bytes(region)[16 : 16 + 100_000] == noise(100_000)
        assert np.frombuffer(region, "u8", 1)[0] == 99
    await ep.send(b"closed")
    await ep.wait_ended()


@pytest.mark.parametrize("is_allocated", [True, False])
async def test_put_get_and_atomics_reach_a_region(meet, is_allocated):
    ep = await meet(owns, is_allocated)
    key = plait.RemoteKey(await ep.recv())
    assert (key.nbytes, key.rights) == (LARGE, plait.Rights.ALL)
    assert await ep.get(key, LARGE - 5, 5) == b"owner"
    await ep.put(key, 16, noise(100_000))
    await ep.flush()
    room = np.zeros(200_000, "u1")[::2]
    await ep.get_into(key, 16, room)
    assert room.tobytes() == noise(100_000)

    await ep.atomic(key, 0, "add", 13)
    await ep.flush()
    steps = [("add", -1, 13), ("and", 6, 12), ("or", 3, 4), ("xor", 5, 7), ("swap", 50, 2)]
    for op, value, before in steps:
        assert await ep.fetch_atomic(key, 0, op, value) == before
    assert await ep.compare_swap(key, 0, 49, 1) == 50
    assert await ep.compare_swap(key, 0, 50, 99) == 50
    assert await ep.fetch_atomic(key, 8, "add", -1, size=4) == 0
    assert await ep.compare_swap(key, 8, -1, 7, size=4) == 2**32 - 1
    assert await ep.get(key, 8, 8) == bytes([7, 0, 0, 0, 0, 0, 0, 0])

    for offset, size in (LARGE, 1), (0, 2**60):
        with pytest.raises(PermissionError, match="past the end"):
            await ep.get(key, offset, size)
    with pytest.raises(PermissionError, match="multiple of its size"):
        await ep.fetch_atomic(key, 1, "add", 1)
    for op, value, size in ("mul", 1, 8), ("add", 2**32, 4), ("add", -(2**63) - 1, 8), ("or", 1, 2):
        with pytest.raises(ValueError, match="atomic|does not fit"):
            await ep.atomic(key, 0, op, value, size=size)

    meet.worker.fence()
    await ep.send(b"fenced")
    await ep.recv()
    with pytest.raises(PermissionError, match="released"):
        await ep.put(key, 0, b"late")
        await ep.flush()
    await ep.close()


async def computes(ep):
    region = kit.visit.worker.register(b"read only")
    kit.visit.worker.start_progress_thread()
    await ep.send_pickle(region.key)
    while True:
        sum(range(10**6))


async def test_the_progress_thread_serves_a_busy_owner(meet, spawn):
    ep = await meet(computes)
    key = await ep.recv_pickle()
    time.sleep(0.05)
    assert (key.rights, await ep.get(key, 5, 4, timeout=30)) == (plait.Rights.READ, b"only")
    with pytest.raises(PermissionError, match="rights"):
        await ep.put(key, 0, b"x")
    spawn.kill(meet.process)


def test_registered_memory_is_held_until_the_region_and_its_views_are_gone():
    memory = bytearray(b"abc")
    region = plait.register(memory, plait.Rights.READ | plait.Rights.WRITE)
    view = memoryview(region)
    region.close()
    assert not is_resizable(memory) and view == b"abc"
    with pytest.raises(ValueError, match="closed"):
        memoryview(region)
    view.release()
    assert is_resizable(memory)

    with mmap.mmap(-1, 4096) as mapping, plait.register(mapping), pytest.raises(BufferError):
        mapping.close()


def test_an_allocation_outlives_its_region():
    array = np.frombuffer(plait.blocking.allocate(1 << 20), "u1")
    array[:] = 3
    assert array.sum() == 3 << 20


def test_keys_are_values():
    region, other = plait.allocate(0), plait.allocate(8, plait.Rights.NONE)
    assert pickle.loads(pickle.dumps(region.key)) == region.key != other.key
    assert len({region.key, plait.RemoteKey(bytes(region.key))}) == 1
    with pytest.raises(ValueError, match="key"):
        plait.RemoteKey(bytes(region.key)[:-1])


def test_unfit_memory_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        plait.register(b"abc", plait.Rights.WRITE)
    with pytest.raises(ValueError, match="contiguous"):
        plait.register(np.zeros(8)[::2])
    with pytest.raises(ValueError, match="Rights"):
        plait.allocate(8, "rw")
    with pytest.raises(plait.LimitError):
        plait.allocate(2**55)
