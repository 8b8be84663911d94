"""Dask's `plait://` protocol. Dask finds it by itself: `LocalCluster(protocol="plait")`."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import (
    BaseListener,
    Comm,
    CommClosedError,
    Connector,
    FatalCommClosedError,
)
from distributed.comm.registry import Backend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.utils import ensure_ip, get_ip, nbytes

from . import Endpoint, Error, Listener, Operation, blocking
from ._dask_workers import worker_for
from ._errors import AccessDeniedError, ClosedError, LimitError, TimedOutError
from ._logs import logger

__all__ = ["PlaitBackend"]

_PREFIX = "plait://"
# The seconds that a close waits for a peer that is busy. Then it goes on in the background, and an
# abort by force.
_PATIENCE = 2


def _on_host(serializers: Any) -> Any:
    """Frames arrive in host memory, where those of Dask's "cuda" serializer are of no use."""
    if serializers and "cuda" in serializers:
        return ["dask" if it == "cuda" else it for it in serializers]
    return serializers


class PlaitComm(Comm):
    """A message of Dask's is one active message, whose payload bundles its frames."""

    _ahead: Operation[list[memoryview]] | None = None

    def __init__(self, ep: Endpoint, deserialize: bool, peer_address: str | None = None) -> None:
        super().__init__(deserialize=deserialize)
        path = ep.path
        if not (path and path.local_address and path.peer_address):
            raise CommClosedError("the connection ended as soon as it was made")
        self._ep: Endpoint | None = ep
        # Dask reads these two by name.
        self._local_addr = _PREFIX + unparse_host_port(*path.local_address)
        self._peer_addr = _PREFIX + (peer_address or unparse_host_port(*path.peer_address))
        self._extra = {"transport": path.transport}
        # A receive is always posted, so that a large write ends before its read begins.
        self._ahead = ep._recv_bundle()
        self._last: list[memoryview] | None = None

    def __del__(self) -> None:
        self._stop_reading_ahead()

    def _stop_reading_ahead(self) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead is not None:
            ahead.close()

    def _release(self) -> Endpoint | None:
        self._stop_reading_ahead()
        ep, self._ep = self._ep, None
        return ep

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, str]:
        return self._extra

    def _endpoint(self) -> Endpoint:
        if self._ep is None:
            raise CommClosedError(f"in {self!r}: the connection is closed")
        return self._ep

    def _failure(self, error: Error) -> CommClosedError:
        if isinstance(error, LimitError):
            logger.error("closing %r: %s", self, error)
        self.abort()
        return CommClosedError(f"in {self!r}: {type(error).__name__}: {error}")

    async def read(self, deserializers: Any = None) -> Any:
        ep = self._endpoint()
        deserializers = _on_host(deserializers)
        try:
            ahead, frames, self._ahead, self._last = self._ahead, self._last, None, None
            if frames is None:
                frames = await (ahead or ep._recv_bundle())
                if self._ep is not None and self._last is None:
                    self._ahead = ep._recv_bundle()
        except Error as error:
            raise self._failure(error) from error
        except BaseException:
            # Dask counts on this, or the answer to a cancelled call would go to the next.
            self.abort()
            raise
        try:
            return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)
        except EOFError as error:
            self.abort()
            raise CommClosedError(f"in {self!r}: the message is garbled") from error

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        self._endpoint()
        # Only compression needs large frames cut up, and the receiver would have to join them.
        is_compressed = self.handshake_options.get("compression")
        shard = parse_bytes(dask.config.get("distributed.comm.shard")) if is_compressed else None
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=_on_host(serializers),
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            frame_split_size=shard or sys.maxsize,
        )
        try:
            # Dask expects a write not to wait for the peer's read.
            self._endpoint()._send_bundle(frames).detach()
        except Error as error:
            raise self._failure(error) from error
        return sum(map(nbytes, frames))

    async def close(self) -> None:
        if ep := self._release():
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_PATIENCE):
                    await ep.close()

    def abort(self) -> None:
        # As with a socket, what has been written is still delivered if that is quick.
        if ep := self._release():
            with suppress(Error):
                ep.close(timeout=_PATIENCE).detach()

    def closed(self) -> bool:
        """After the peer's end it stays open for as long as there is a message to read."""
        if self._ep is not None and self._last is None and self._ep.ended:
            self._stop_reading_ahead()
            try:
                self._last = blocking.Endpoint(self._ep)._recv_bundle(timeout=0)
            except TimedOutError:
                pass
            except Error:
                return True
        return self._ep is None


class PlaitConnector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> Comm:
        worker = worker_for(connection_args)
        host, port = parse_host_port(address)
        try:
            ep = await worker.connect(host or "127.0.0.1", port)
        except AccessDeniedError as error:
            # Dask would try again until its timeout, and then report that.
            raise FatalCommClosedError(f"connecting to {_PREFIX}{address}: {error}") from error
        except ConnectionError as error:
            raise CommClosedError(f"connecting to {_PREFIX}{address}: {error}") from error
        return PlaitComm(ep, deserialize, address)


class PlaitListener(BaseListener):
    prefix = _PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[Comm], Awaitable[None] | None],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        self._worker = worker_for(connection_args, comm_handler)
        # While its context lives, later comms with the same credentials share the worker.
        self._ssl_context = connection_args.get("ssl_context")
        self.ip, self.port = parse_host_port(address, default_port)
        self.comm_handler, self.default_host = comm_handler, default_host
        self.deserialize, self.allow_offload = deserialize, allow_offload
        self._listener: Listener | None = None
        self._is_stopped = False

    async def start(self) -> None:
        backlog = int(dask.config.get("distributed.comm.socket-backlog"))
        self._is_stopped = False
        self._listener = await self._worker.listen(self.ip, self.port, self._serve, backlog=backlog)

    def stop(self) -> None:
        self._is_stopped = True
        if self._listener is not None:
            self._listener.close()

    async def _serve(self, ep: Endpoint) -> None:
        if self._is_stopped:
            return
        try:
            comm = PlaitComm(ep, self.deserialize)
            comm.allow_offload = self.allow_offload
            await self.on_connection(comm)
        except (CommClosedError, ClosedError) as error:
            logger.info("a client of %s left before Dask's handshake: %s", self.ip, error)
            return
        handling = self.comm_handler(comm)
        if asyncio.isfuture(handling) or asyncio.iscoroutine(handling):
            await handling

    def get_host_port(self) -> tuple[str, int]:
        if self._listener is None:
            raise ValueError("the listener has not been started")
        # Given "::", Dask would tell peers an IPv6 address, which they may be unable to reach.
        return self._listener.host if self.ip else "0.0.0.0", self._listener.port

    @property
    def listen_address(self) -> str:
        return _PREFIX + unparse_host_port(*self.get_host_port())

    @property
    def contact_address(self) -> str:
        host, port = self.get_host_port()
        return _PREFIX + unparse_host_port(ensure_concrete_host(host, self.default_host), port)


class PlaitBackend(Backend):
    """Addresses are `plait://host:port`. Local peers move to shared memory by themselves."""

    def get_connector(self) -> Connector:
        return PlaitConnector()

    def get_listener(
        self, loc: str, handle_comm: Any, deserialize: bool, **connection_args: Any
    ) -> PlaitListener:
        return PlaitListener(loc, handle_comm, deserialize, **connection_args)

    def get_address_host(self, loc: str) -> str:
        return self.get_address_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        return unparse_host_port(get_ip(ensure_ip(self.get_address_host(loc))), None)
