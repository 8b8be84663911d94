"""plait for threads: the verbs of `plait`, blocking.

A wait releases the GIL and answers Ctrl-C. Any number of threads may use one endpoint::

    with plait.blocking.connect("127.0.0.1", 7470) as ep:
        ep.send(b"hello")
        print(ep.recv(timeout=5))
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from . import _native
from ._common import BACKLOG, ListenerBase, PerProcess, watch_exit
from ._errors import ClosedError, Error
from ._logs import logger
from ._native import BlockingEndpoint as Endpoint
from ._native import Incoming, Region
from ._values import Rights

if TYPE_CHECKING:
    from ._native import _Data, _MemoryType

__all__ = [
    "Endpoint",
    "Listener",
    "Worker",
    "allocate",
    "connect",
    "default_worker",
    "listen",
    "register",
]

_Handler = Callable[[Endpoint], object]


class Listener(ListenerBase):
    """What `listen` gives. It takes clients until it is closed or `with` ends."""

    _serving: threading.Thread | None = None

    def accept(self, *, timeout: float | None = None) -> Endpoint:
        """Accepts the next client. A listener that has a handler does this itself."""
        ep: Endpoint = self._acceptor.accept(timeout)
        return ep

    def incoming(self, *, timeout: float | None = None) -> Incoming[Endpoint]:
        """Gives the next client, to be looked at before it is accepted or rejected."""
        client: Incoming[Endpoint] = self._acceptor.incoming(timeout)
        return client

    def serve_forever(self) -> None:
        """Waits until a listener that has a handler is closed. Ctrl-C closes it."""
        if self._serving is None:
            raise RuntimeError("the listener has no handler: pass one to listen, or use accept")
        with self:
            self._serving.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _serve(self, handler: _Handler) -> None:
        while True:
            try:
                client = self.incoming()
            except (ClosedError, ConnectionAbortedError):
                return
            try:
                _start("plait-handler", _handle, handler, client.accept())
            except (Error, RuntimeError) as error:
                logger.warning("could not accept a client: %s", error)


def _start(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def _handle(handler: _Handler, ep: Endpoint) -> None:
    try:
        handler(ep)
    except Exception as error:
        if not (isinstance(error, ClosedError) and ep.ended):
            with ep:
                raise


class Worker(_native.BlockingWorker):
    """Endpoints that make progress together, and whose messages can be received in one place.

    The keywords are settings, such as `transports="tcp"`, over those of the environment. Any number
    of threads may use one worker.
    """

    __slots__ = ()

    def __init__(self, **settings: object) -> None:
        watch_exit()

    def listen(
        self,
        host: str | None,
        port: int,
        handler: _Handler | None = None,
        *,
        backlog: int = BACKLOG,
    ) -> Listener:
        """Takes clients at an address. Port 0 is any free one.

        Host None is every interface, by IPv4 and IPv6. The listener's `host` is then "::", or
        "0.0.0.0" on a machine that has no IPv6.

        `handler` is called with each client's endpoint, in a daemon thread of its own. The endpoint
        closes when nothing refers to it any more, or if the handler raises. Without a handler, use
        `Listener.accept`. While `backlog` clients wait for that, further ones are refused.
        """
        if not (handler is None or callable(handler)):
            raise TypeError(f"a handler is a function, not {type(handler).__name__!r}")
        listener = Listener(self._bind(host or "", port, backlog))
        if handler is not None:
            listener._serving = _start("plait-listener", listener._serve, handler)
        return listener

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: Any) -> None:
        if kind is None:
            self.close()
        else:
            self._close_in_background()


_default = PerProcess(Worker)


def default_worker() -> Worker:
    """The worker of this module's functions, one for each process. See `plait.configure`."""
    return _default.get()


def listen(
    host: str | None, port: int, handler: _Handler | None = None, *, backlog: int = BACKLOG
) -> Listener:
    """Takes clients at an address: see `Worker.listen`."""
    return default_worker().listen(host, port, handler, backlog=backlog)


def connect(
    host: str,
    port: int,
    *,
    client_id: int = 0,
    local_address: tuple[str, int] | None = None,
    timeout: float | None = None,
) -> Endpoint:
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
