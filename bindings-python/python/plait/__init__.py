"""Fast messages and remote memory between processes, over shared memory, RDMA and TCP.

This module is for asyncio, and `plait.blocking` has the same verbs for threads::

    async def echo(ep):
        await ep.send(await ep.recv())

    listener = await plait.listen("127.0.0.1", 0, echo)
    async with await plait.connect("127.0.0.1", listener.port) as ep:
        await ep.send(b"hello")
        print(await ep.recv())

`Group` has collectives on arrays::

    total = plait.Group.from_env().allreduce(array)

Only the names in `__all__` are public.
"""

from . import blocking
from ._asyncio import Listener, Worker, allocate, connect, default_worker, listen, register
from ._calls import Reduction
from ._errors import (
    AbortedError,
    AccessDeniedError,
    AddressInUseError,
    CallbackError,
    ClosedError,
    DeclinedError,
    DecodeError,
    Error,
    ForkedError,
    InvalidInputError,
    LimitError,
    OperatingSystemError,
    PeerLostError,
    ProtocolError,
    RejectedError,
    TimedOutError,
    TruncatedError,
    UnreachableError,
    UnsupportedError,
)
from ._groups import Collective, Collectives, Group
from ._native import (
    ActiveMessage,
    Claim,
    Endpoint,
    Envelope,
    Incoming,
    Operation,
    Region,
    RemoteKey,
    Request,
    __version__,
    configure,
    counters,
    gpus,
)
from ._values import Counter, Gpu, Path, Rights

__all__ = [
    "AbortedError",
    "AccessDeniedError",
    "ActiveMessage",
    "AddressInUseError",
    "CallbackError",
    "Claim",
    "ClosedError",
    "Collective",
    "Collectives",
    "Counter",
    "DeclinedError",
    "DecodeError",
    "Endpoint",
    "Envelope",
    "Error",
    "ForkedError",
    "Gpu",
    "Group",
    "Incoming",
    "InvalidInputError",
    "LimitError",
    "Listener",
    "OperatingSystemError",
    "Operation",
    "Path",
    "PeerLostError",
    "ProtocolError",
    "Reduction",
    "Region",
    "RejectedError",
    "RemoteKey",
    "Request",
    "Rights",
    "TimedOutError",
    "TruncatedError",
    "UnreachableError",
    "UnsupportedError",
    "Worker",
    "__version__",
    "allocate",
    "blocking",
    "configure",
    "connect",
    "counters",
    "default_worker",
    "gpus",
    "listen",
    "register",
]
