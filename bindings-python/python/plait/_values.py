"""Plain values that the native module makes and takes."""

import enum
from dataclasses import dataclass
from typing import Literal


class Rights(enum.Flag):
    """What peers may do to a region. Combine them with `|`."""

    NONE = 0
    READ = 1
    WRITE = 2
    ATOMIC = 4
    ALL = 7


@dataclass(frozen=True, kw_only=True)
class Path:
    """How an endpoint reaches its peer, and why not by a faster way."""

    transport: str
    """One of "self", "shm", "rc", "ud" and "tcp"."""
    devices: tuple[str, ...]
    """On RDMA, this side's ports."""
    direct_copy: bool
    """Whether large messages can go straight from the sender's buffer to the receiver's."""
    local_address: tuple[str, int] | None
    """This side's host and port, if the connection began over TCP."""
    peer_address: tuple[str, int] | None
    """The peer's, likewise."""
    passed_over: dict[str, str]
    """Each faster way that is not used, with the reason."""
    authenticated: bool
    """Whether the peer has proved that it has the secret, or a certificate that is trusted here."""
    encrypted: bool
    """Whether messages go through TLS. Those that stay in this host's memory never do."""


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """A CUDA device. `plait.gpus` lists them."""

    ordinal: int
    """Its number in this process, which `allocate` takes as `gpu`."""
    name: str
    """Its product name."""
    memory: int
    """The size of its memory, in bytes."""
    dma_buf: bool
    """Whether RDMA devices may be given its memory."""


@dataclass(frozen=True, kw_only=True)
class Counter:
    """One of the things that are counted. `plait.counters` lists them."""

    index: int
    """Its number, from 0. Later releases keep it."""
    name: str
    """Such as "tags_sent"."""
    unit: str
    """Such as "bytes" or "messages"."""
    help: str
    """What it counts, in a sentence."""
    kind: Literal["total", "level", "peak"]
    """A total grows until a reset, a level says how much there is now, and a peak its highest."""
    per_endpoint: bool
    """Whether endpoints and transports have it. Every counter can be read for a worker."""

    def __index__(self) -> int:
        return self.index
