"""Echoes messages between two processes with UCXX. With a port, it is the client."""

import asyncio
import importlib
import sys
from typing import Any

numpy = importlib.import_module("numpy")
ucxx = importlib.import_module("ucxx")

SIZES = 8, 5000, 3_000_000


async def serve() -> None:
    done = asyncio.Event()

    async def echo(endpoint: Any) -> None:
        for size in SIZES:
            message = numpy.empty(size, "u1")
            await endpoint.recv(message)
            await endpoint.send(message)
            await endpoint.am_send(await endpoint.am_recv())
        await endpoint.recv(numpy.empty(1, "u1"))
        await endpoint.close()
        done.set()

    listener = ucxx.create_listener(echo)
    client = await asyncio.create_subprocess_exec(sys.executable, __file__, str(listener.port))
    assert await client.wait() == 0
    await done.wait()
    listener.close()


async def ask(port: int) -> None:
    endpoint = await ucxx.create_endpoint("127.0.0.1", port)
    for size in SIZES:
        message = numpy.random.default_rng(size).integers(256, size=size, dtype="u1")
        answer = numpy.empty_like(message)
        await endpoint.send(message)
        await endpoint.recv(answer)
        assert bytes(answer) == bytes(message)
        await endpoint.am_send(message)
        assert bytes(await endpoint.am_recv()) == bytes(message)
    await endpoint.send(numpy.zeros(1, "u1"))
    await endpoint.close()
    print("echo: ok")


asyncio.run(ask(int(sys.argv[1])) if sys.argv[1:] else serve())
ucxx.reset()
