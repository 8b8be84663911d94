"""Listeners and workers for asyncio."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Self

from . import _native
from ._common import BACKLOG, ListenerBase, PerProcess, watch_exit
from ._errors import ClosedError, Error, ForkedError
from ._logs import logger
from ._native import Endpoint, Incoming, Operation, Region
from ._values import Rights

# asyncio takes longer to import than all else here, and blocking programs never need it.
if TYPE_CHECKING:
    import asyncio

    from ._native import _Data, _MemoryType

Handler = Callable[[Endpoint], Awaitable[object] | None]


class Listener(ListenerBase):
    """What `listen` gives. It takes clients until it is closed or `async with` ends."""

    __module__ = "plait"
    _serving: asyncio.Task[None] | None = None

    def accept(self, *, timeout: float | None = None) -> Operation[Endpoint]:
        """Accepts the next client. A listener that has a handler does this itself."""
        operation: Operation[Endpoint] = self._acceptor.accept(timeout)
        return operation

    def incoming(self, *, timeout: float | None = None) -> Operation[Incoming[Endpoint]]:
        """Gives the next client, to be looked at before it is accepted or rejected."""
        operation: Operation[Incoming[Endpoint]] = self._acceptor.incoming(timeout)
        return operation

    async def serve_forever(self) -> None:
        """Waits until a listener that has a handler is closed. Cancelling this closes it."""
        if self._serving is None:
            raise RuntimeError("the listener has no handler: pass one to listen, or use accept")
        try:
            await self._serving
        finally:
            self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    async def _serve(self, loop: asyncio.AbstractEventLoop, handler: Handler) -> None:
        try:
            while True:
                try:
                    client = await self.incoming()
                except (ClosedError, ConnectionAbortedError, ForkedError):
                    return
                try:
                    task = loop.create_task(_handle(loop, handler, client.accept()))
                except Error as error:
                    logger.warning("could not accept a client: %s", error)
                    continue
                _running.add(task)
                task.add_done_callback(_running.discard)
                del client, task
        finally:
            self.close()


# A loop holds its tasks only weakly.
_running: set[asyncio.Task[None]] = set()


async def _handle(loop: asyncio.AbstractEventLoop, handler: Handler, ep: Endpoint) -> None:
    try:
        result = handler(ep)
        if inspect.isawaitable(result):
            await result
    except Exception as error:
        if isinstance(error, ClosedError) and ep.ended:
            return
        ep.close().close()
        message = f"the handler of {ep!r} raised an exception"
        loop.call_exception_handler({"message": message, "exception": error})


class Worker(_native.AsyncWorker):
    """Endpoints that make progress together, and whose messages can be received in one place.

    The keywords are settings, such as `transports="tcp"`, over those of the environment. Any number
    of event loops and threads may use one worker.
    """

    __module__ = "plait"
    __slots__ = ()

    def __init__(self, **settings: object) -> None:
        watch_exit()

    async def listen(
        self, host: str | None, port: int, handler: Handler | None = None, *, backlog: int = BACKLOG
    ) -> Listener:
        """Takes clients at an address. Port 0 is any free one.

        Host None is every interface, by IPv4 and IPv6. The listener's `host` is then "::", or
        "0.0.0.0" on a machine that has no IPv6.

        `handler` is called with each client's endpoint, in a task of its own. The endpoint closes
        when nothing refers to it any more, or if the handler raises. Without a handler, use
        `Listener.accept`. While `backlog` clients wait for that, further ones are refused.
        """
        import asyncio

        if not (handler is None or callable(handler)):
            raise TypeError(f"a handler is a coroutine function, not {type(handler).__name__!r}")
        loop, host = asyncio.get_running_loop(), host or ""
        if ":" in host or not host.strip("0123456789."):
            acceptor = self._bind(host, port, backlog)
        else:
            # Looking up a name may take seconds.
            acceptor = await loop.run_in_executor(None, self._bind, host, port, backlog)
        listener = Listener(acceptor)
        if handler is not None:
            listener._serving = loop.create_task(listener._serve(loop, handler))
        return listener

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: Any) -> None:
        if kind is None:
            await self.close()
        else:
            self._close_in_background()


_default = PerProcess(Worker)


def default_worker() -> Worker:
    """The worker of this module's functions, one for each process. See `plait.configure`."""
    return _default.get()


async def listen(
    host: str | None, port: int, handler: Handler | None = None, *, backlog: int = BACKLOG
) -> Listener:
    """Takes clients at an address: see `Worker.listen`."""
    return await default_worker().listen(host, port, handler, backlog=backlog)


def connect(
    host: str,
    port: int,
    *,
    client_id: int = 0,
    local_address: tuple[str, int] | None = None,
    timeout: float | None = None,
) -> Operation[Endpoint]:
    """Connects to a listener: see `Worker.connect`."""
    return default_worker().connect(
        host, port, client_id=client_id, local_address=local_address, timeout=timeout
    )


def allocate(
    nbytes: int,
    rights: Rights | None = None,
    *,
    memory_type: _MemoryType = "host",
    gpu: int | None = None,
) -> Region:
    """Makes a region of new memory: see `Worker.allocate`."""
    return default_worker().allocate(nbytes, rights, memory_type=memory_type, gpu=gpu)


def register(memory: _Data, rights: Rights | None = None) -> Region:
    """Makes a region of a buffer or array: see `Worker.register`."""
    return default_worker().register(memory, rights)
