"""Dask over `plait://`: the comm by itself, and real clusters beside `tcp://`."""

import asyncio
import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import kit
import numpy as np
import pandas as pd
import plait.dask
import pytest
from distributed import Client, LocalCluster, Security, wait
from distributed.comm import CommClosedError, connect, listen
from distributed.comm.core import Comm
from distributed.protocol import cuda_serialize, dask_deserialize, dask_serialize, to_serialize
from gpu_kit import Array, Memory


async def comm_pair(**options):
    comms = asyncio.Queue()
    async with listen("plait://127.0.0.1", comms.put) as listener:
        assert listener.contact_address == f"plait://127.0.0.1:{listener.get_host_port()[1]}"
        client = await connect(listener.contact_address, **options)
        assert client.peer_address == listener.contact_address
        server = await comms.get()
    assert server.peer_address == client.local_address
    return client, server


@pytest.mark.parametrize("compression", [None, "zlib"])
async def test_both_sides_can_write_before_either_reads(compression):
    with dask.config.set({"distributed.comm.shard": "1 MiB"}):
        client, server = await comm_pair()
        array = np.arange(600_000) % 1000
        for comm in client, server:
            comm.handshake_options["compression"] = compression
            for number in range(3):
                assert await comm.write({"n": number, "x": to_serialize(array)}) > 0
    for comm in client, server:
        for number in range(3):
            message = await comm.read()
            assert message["n"] == number and (message["x"] == array).all()
            assert message["x"].flags.writeable
    assert client.extra_info == {"transport": "shm"}
    await asyncio.gather(client.close(), server.close())


async def test_small_frames_beside_a_large_one_arrive_whether_or_not_they_fit_the_header():
    client, server = await comm_pair()
    large = np.arange(1 << 18)
    for size in range(31_500, 33_000, 20):
        sent = [np.full(size, 1, "u1"), large, np.arange(3)]
        await client.write(list(map(to_serialize, sent)))
        np.testing.assert_equal(await server.read(), sent)
    await asyncio.gather(client.close(), server.close())


@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_a_comm_is_closed_once_its_last_message_has_been_read(ending):
    client, server = await comm_pair()
    await client.write(to_serialize("last" * 10**6))
    await client.close() if ending == "close" else client.abort()
    await kit.eventually(lambda: server._ep.ended)
    assert client.closed() and not server.closed()
    assert await server.read() == "last" * 10**6
    assert server.closed()
    for comm in client, server:
        for attempt in comm.read(), comm.write(1):
            with pytest.raises(CommClosedError):
                await attempt


async def test_closing_ends_a_read_on_the_same_side():
    client, server = await comm_pair()
    reading = asyncio.create_task(client.read())
    await asyncio.sleep(0.01)
    client.abort()
    with pytest.raises(CommClosedError):
        await reading
    await kit.eventually(server.closed)


async def test_encryption_with_no_certificate_is_refused_and_so_is_a_closed_port():
    secure = Security(require_encryption=True).get_connection_args("client")
    with pytest.raises(RuntimeError, match="requires encryption"):
        await connect("plait://127.0.0.1:1", **secure)
    with pytest.raises(RuntimeError, match="requires encryption"):
        listen("plait://127.0.0.1", print, **secure)
    with pytest.raises(OSError, match="Timed out trying to connect"):
        await connect("plait://127.0.0.1:1", timeout=0.1)


class Chunk(Array):
    """An array with both of Dask's serializers, as CuPy's has."""


cuda_serialize.register(Chunk, lambda it: ({}, [it]))
dask_serialize.register(Chunk, lambda it: ({}, [bytes(it)]))
dask_deserialize.register(Chunk, lambda _, frames: Chunk(Memory(frames[0])))


async def test_a_comm_sends_gpu_arrays_by_the_host_serializers(gpu):
    client, server = await comm_pair()
    for serializers in None, ("cuda", "pickle"):
        await client.write(to_serialize(Chunk(Memory(b"chunk"))), serializers)
        chunk = await server.read(serializers)
        assert (type(chunk), bytes(chunk)) == (Chunk, b"chunk")
    with pytest.raises(TypeError, match="dask serializer"):
        client._ep._send_bundle([chunk])
    client.abort()
    server.abort()


def dawdle(block):
    time.sleep(0.05)
    return block


def workload(client):
    x = da.random.default_rng(1).integers(1000, size=(3000, 3000), chunks=500)
    x = x.map_blocks(dawdle)
    dice = np.random.default_rng(2)
    left, right = (
        dd.from_pandas(pd.DataFrame({"key": dice.integers(50_000, size=100_000), it: 1}), 8)
        for it in "ab"
    )
    left = left.assign(text=left.key.astype(str)).map_partitions(dawdle)
    merged = left.merge(right, on="key", broadcast=False)
    return [client.compute((x + x.T).sum(axis=0)), client.compute(merged)]


def results(futures):
    sums, merged = (future.result(timeout=120) for future in futures)
    return sums, merged.sort_values("key", ignore_index=True)


def transports():
    return {comm.extra_info.get("transport") for comm in Comm._instances}


def cluster(protocol):
    options = {"n_workers": 3, "threads_per_worker": 1, "dashboard_address": None}
    return LocalCluster(protocol=protocol, worker_dashboard_address="127.0.0.1:0", **options)


@pytest.fixture(scope="module")
def expected():
    with cluster("tcp") as it, Client(it) as client:
        return results(workload(client))


def assert_same(got, expected):
    np.testing.assert_array_equal(got[0], expected[0], strict=True)
    pd.testing.assert_frame_equal(got[1], expected[1])


def test_a_cluster_gives_the_results_of_tcp_even_if_a_worker_is_killed(expected):
    with cluster("plait") as it, Client(it) as client:
        assert_same(results(workload(client)), expected)
        assert list(client.run(transports).values()) == [{"shm"}] * 3
        received = client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log))
        assert all(name.startswith("plait://127.0.0.1:") for name in received)
        assert sum(received.values()) > 0

        kit.until(lambda: not it.scheduler.tasks)
        name, pid = client.run(os.getpid).popitem()
        futures = workload(client)
        kit.until(lambda: len(it.scheduler.workers[name].has_what) > 3)
        os.kill(pid, signal.SIGKILL)
        assert not all(future.done() for future in futures)
        wait(futures, timeout=120)
        assert_same(results(futures), expected)
        assert name not in it.scheduler.workers


def test_the_manual_s_commands_make_a_cluster_whose_peers_may_use_tcp(isolated, tmp_path):
    only_tcp = os.environ | {"PLAIT_TRANSPORTS": "tcp"}
    with kit.dask_cluster(kit.DASK_COMMANDS, cwd=tmp_path, env=only_tcp) as address:
        with Client(address, timeout=60) as client:
            assert client.submit(np.ones, 10**7).result(timeout=60).sum() == 10**7
            seen = client.run(lambda dask_worker: dask_worker.batched_stream.comm.extra_info)
            assert list(seen.values()) == [{"transport": "tcp"}]
            client.shutdown()


async def test_a_listener_with_no_host_takes_ipv6_but_tells_of_ipv4(isolated, monkeypatch):
    monkeypatch.setattr("distributed.comm.utils.get_ip", lambda: "127.0.0.1")
    monkeypatch.setattr("distributed.comm.utils.get_ipv6", lambda: "::1")
    comms = asyncio.Queue()
    async with listen("plait://", comms.put) as listener:
        port = listener.get_host_port()[1]
        assert listener.listen_address == f"plait://0.0.0.0:{port}"
        assert listener.contact_address == f"plait://127.0.0.1:{port}"
        for address in listener.contact_address, f"plait://[::1]:{port}":
            client, server = await connect(address), await comms.get()
            assert server.local_address == address
            await asyncio.gather(client.close(), server.close())


def test_the_module_s_helpers_are_private():
    assert plait.dask.__all__ == ["PlaitBackend"]
    assert not {"PREFIX", "PATIENCE", "on_host"} & vars(plait.dask).keys()
