# The docstrings are the module's. asyncio's classes and the blocking ones differ only in what
# their verbs return, which the type system can express only by listing both.

from collections.abc import Callable, Coroutine, Generator, Iterable, Sequence
from types import GenericAlias, TracebackType
from typing import (
    Any,
    Generic,
    Literal,
    Protocol,
    Self,
    TypeAlias,
    final,
    overload,
    type_check_only,
)

from numpy.typing import NDArray
from typing_extensions import Buffer, TypeVar

from ._calls import Call
from ._values import Counter, Gpu, Path, Rights

__all__ = [
    "__version__",
    "command",
    "configure",
    "is_set",
    "close_everything",
    "counters",
    "describe_tensor",
    "memory_type_of",
    "HOST_DEVICES",
    "Operation",
    "Group",
    "Collective",
    "Endpoint",
    "AsyncWorker",
    "BlockingEndpoint",
    "BlockingWorker",
    "Acceptor",
    "Incoming",
    "gpus",
    "Region",
    "RemoteKey",
    "ActiveMessage",
    "Claim",
    "Envelope",
    "Request",
]
__version__: str
HOST_DEVICES: list[int]

@type_check_only
class _DLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

@type_check_only
class _Array(Protocol):
    @property
    def __array_interface__(self) -> Any: ...

@type_check_only
class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...

_Data: TypeAlias = Buffer | _DLPack | _Array | _CudaArray
_MemoryType: TypeAlias = Literal["host", "pinned", "cuda", "managed"]
_Atomic: TypeAlias = Literal["add", "and", "or", "xor", "swap"]

_T = TypeVar("_T", covariant=True)
_Bytes = TypeVar("_Bytes", default=bytes)
_Endpoint = TypeVar("_Endpoint", default=Endpoint)
_Done = TypeVar("_Done", default=Operation[None])
_Count = TypeVar("_Count", default=Operation[int])

def command(words: Sequence[str], again: Sequence[str]) -> int: ...
def close_everything() -> None: ...
def configure(**settings: object) -> None: ...
def counters() -> list[Counter]: ...
def describe_tensor(
    tensor: _DLPack, stream: int | None = None
) -> tuple[object, int, bool, tuple[tuple[int, int, int], list[int], list[int] | None]] | None: ...
def gpus() -> list[Gpu]: ...
def memory_type_of(array: object, addr: int) -> _MemoryType: ...
def is_set(name: str) -> bool: ...

@final
class Group:
    @staticmethod
    def from_env(settings: dict[str, object]) -> Group: ...
    @staticmethod
    def join(rank: int, size: int, rendezvous: str, settings: dict[str, object]) -> Group: ...
    @staticmethod
    def from_allgather(
        rank: int,
        size: int,
        allgather: Callable[[bytes], Iterable[_Data]],
        settings: dict[str, object],
    ) -> Group: ...
    def split(self, color: int | None, key: int) -> Group | None: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def timeout(self) -> float | None: ...
    def set_timeout(self, seconds: float | None) -> None: ...
    def run(self, call: Call) -> None: ...
    def try_allreduce(self, array: object, op: object, out: object) -> Any: ...
    def prepare(self, call: Call) -> Collective: ...
    def close(self) -> None: ...
    def check(self) -> None: ...
    def abort(self) -> None: ...

@final
class Collective:
    def start(self) -> None: ...
    def is_running(self) -> bool: ...
    def linger(self, timeout: float) -> None: ...
    def wait(self, timeout: float | None) -> bool: ...

@final
class Operation(Coroutine[Any, Any, _T]):
    def detach(self) -> None: ...
    def __await__(self) -> Generator[Any, None, _T]: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def send(self, value: Any, /) -> Any: ...
    def throw(
        self,
        kind: type[BaseException] | BaseException,
        value: object = None,
        traceback: TracebackType | None = None,
        /,
    ) -> Any: ...
    def close(self) -> None: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class Envelope(Generic[_Endpoint]):
    @property
    def tag(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def sender(self) -> _Endpoint: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class ActiveMessage(Generic[_Bytes, _Endpoint]):
    @property
    def id(self) -> int: ...
    @property
    def header(self) -> bytes: ...
    @property
    def payload(self) -> _Bytes: ...
    @property
    def sender(self) -> _Endpoint: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class Claim(Generic[_Endpoint, _Count]):
    @property
    def id(self) -> int: ...
    @property
    def header(self) -> bytes: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def sender(self) -> _Endpoint: ...
    def fetch_into(self, buffer: _Data, *, timeout: float | None = None) -> _Count: ...
    def decline(self) -> None: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class Request(Generic[_Bytes, _Done]):
    @property
    def method(self) -> int: ...
    @property
    def frames(self) -> list[_Bytes]: ...
    def reply(
        self, frames: Iterable[_Data] | None = None, *, timeout: float | None = None
    ) -> _Done: ...
    def fail(self, reason: object, *, timeout: float | None = None) -> _Done: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class RemoteKey:
    def __new__(cls, data: _Data, /) -> Self: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def rights(self) -> Rights: ...
    def __bytes__(self) -> bytes: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Region:
    @property
    def key(self) -> RemoteKey: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def memory_type(self) -> _MemoryType: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, value: object, traceback: object, /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Incoming(Generic[_Endpoint]):
    @property
    def client_id(self) -> int: ...
    @property
    def path(self) -> Path: ...
    @overload
    def accept(self, *, worker: None = None) -> _Endpoint: ...
    @overload
    def accept(self, *, worker: AsyncWorker) -> Endpoint: ...
    @overload
    def accept(self, *, worker: BlockingWorker) -> BlockingEndpoint: ...
    def reject(self) -> None: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class Acceptor:
    @property
    def address(self) -> tuple[str, int]: ...
    def accept(self, timeout: float | None) -> Any: ...
    def incoming(self, timeout: float | None) -> Any: ...
    def close(self) -> None: ...

@type_check_only
class _EndpointBase:
    def counter(self, counter: str | int | Counter, /) -> int: ...
    def counters(self) -> dict[str, int]: ...
    @property
    def ended(self) -> bool: ...
    @property
    def path(self) -> Path | None: ...
    def abort(self) -> None: ...

@type_check_only
class _WorkerBase:
    def counter(self, counter: str | int | Counter, /, *, transport: str | None = None) -> int: ...
    def counters(self, *, transport: str | None = None) -> dict[str, int]: ...
    def reset_counters(self) -> None: ...
    @property
    def address(self) -> bytes: ...
    @property
    def settings(self) -> dict[str, str]: ...
    def allocate(
        self,
        nbytes: int,
        rights: Rights | None = None,
        *,
        memory_type: _MemoryType = "host",
        gpu: int | None = None,
    ) -> Region: ...
    def register(self, memory: _Data, rights: Rights | None = None) -> Region: ...
    def fence(self) -> None: ...
    def start_progress_thread(self) -> None: ...
    def abort(self) -> None: ...
    def _bind(self, host: str, port: int, backlog: int) -> Acceptor: ...
    def _close_in_background(self) -> None: ...

@type_check_only
class _AsyncReceiver:
    @overload
    def recv(
        self,
        *,
        tag: int = 0,
        mask: int | None = None,
        copy: Literal[True] = True,
        timeout: float | None = None,
    ) -> Operation[bytes]: ...
    @overload
    def recv(
        self,
        *,
        tag: int = 0,
        mask: int | None = None,
        copy: Literal[False],
        timeout: float | None = None,
    ) -> Operation[memoryview]: ...
    @overload
    def recv(
        self, *, tag: int = 0, mask: int | None = None, copy: bool, timeout: float | None = None
    ) -> Operation[bytes | memoryview]: ...
    @overload
    def recvfrom(
        self,
        *,
        tag: int = 0,
        mask: int | None = None,
        copy: Literal[True] = True,
        timeout: float | None = None,
    ) -> Operation[tuple[bytes, Envelope[Endpoint]]]: ...
    @overload
    def recvfrom(
        self,
        *,
        tag: int = 0,
        mask: int | None = None,
        copy: Literal[False],
        timeout: float | None = None,
    ) -> Operation[tuple[memoryview, Envelope[Endpoint]]]: ...
    @overload
    def recvfrom(
        self, *, tag: int = 0, mask: int | None = None, copy: bool, timeout: float | None = None
    ) -> Operation[tuple[bytes | memoryview, Envelope[Endpoint]]]: ...
    def recv_into(
        self, buffer: _Data, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> Operation[int]: ...
    def recvfrom_into(
        self, buffer: _Data, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> Operation[Envelope[Endpoint]]: ...
    def recv_array(
        self, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> Operation[NDArray[Any]]: ...
    def recv_pickle(
        self, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> Operation[Any]: ...
    def probe(
        self, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> Operation[Envelope[Endpoint]]: ...
    def probe_nowait(
        self, *, tag: int = 0, mask: int | None = None
    ) -> Envelope[Endpoint] | None: ...
    @overload
    def am_recv(
        self, *, copy: Literal[True] = True, timeout: float | None = None
    ) -> Operation[ActiveMessage[bytes, Endpoint]]: ...
    @overload
    def am_recv(
        self, *, copy: Literal[False], timeout: float | None = None
    ) -> Operation[ActiveMessage[memoryview, Endpoint]]: ...
    @overload
    def am_recv(
        self, *, copy: bool, timeout: float | None = None
    ) -> Operation[ActiveMessage[bytes | memoryview, Endpoint]]: ...
    def am_claim(
        self, *, timeout: float | None = None
    ) -> Operation[Claim[Endpoint, Operation[int]]]: ...

@final
class Endpoint(_AsyncReceiver, _EndpointBase):
    def __new__(cls, other: Endpoint | BlockingEndpoint, /) -> Self: ...
    def send(
        self, data: _Data, tag: int = 0, *, sync: bool = False, timeout: float | None = None
    ) -> Operation[None]: ...
    def send_array(
        self, array: _Data, tag: int = 0, *, timeout: float | None = None
    ) -> Operation[None]: ...
    def send_pickle(
        self, obj: object, tag: int = 0, *, timeout: float | None = None
    ) -> Operation[None]: ...
    def am_send(
        self, id: int, payload: _Data, *, header: _Data | None = None, timeout: float | None = None
    ) -> Operation[None]: ...
    def send_frames(
        self, frames: Iterable[_Data], *, timeout: float | None = None
    ) -> Operation[None]: ...
    @overload
    def recv_frames(
        self, *, copy: Literal[True] = True, timeout: float | None = None
    ) -> Operation[list[bytes]]: ...
    @overload
    def recv_frames(
        self, *, copy: Literal[False], timeout: float | None = None
    ) -> Operation[list[memoryview]]: ...
    @overload
    def recv_frames(
        self, *, copy: bool, timeout: float | None = None
    ) -> Operation[list[bytes | memoryview]]: ...
    @overload
    def call(
        self,
        method: int,
        frames: Iterable[_Data] | None = None,
        *,
        copy: Literal[True] = True,
        timeout: float | None = None,
    ) -> Operation[list[bytes]]: ...
    @overload
    def call(
        self,
        method: int,
        frames: Iterable[_Data] | None = None,
        *,
        copy: Literal[False],
        timeout: float | None = None,
    ) -> Operation[list[memoryview]]: ...
    @overload
    def call(
        self,
        method: int,
        frames: Iterable[_Data] | None = None,
        *,
        copy: bool,
        timeout: float | None = None,
    ) -> Operation[list[bytes | memoryview]]: ...
    @overload
    def recv_request(
        self, *, copy: Literal[True] = True, timeout: float | None = None
    ) -> Operation[Request[bytes, Operation[None]]]: ...
    @overload
    def recv_request(
        self, *, copy: Literal[False], timeout: float | None = None
    ) -> Operation[Request[memoryview, Operation[None]]]: ...
    @overload
    def recv_request(
        self, *, copy: bool, timeout: float | None = None
    ) -> Operation[Request[bytes | memoryview, Operation[None]]]: ...
    def write(self, data: _Data, *, timeout: float | None = None) -> Operation[None]: ...
    def read(self, nbytes: int = 65536, *, timeout: float | None = None) -> Operation[bytes]: ...
    def readexactly(self, nbytes: int, *, timeout: float | None = None) -> Operation[bytes]: ...
    def readinto(
        self, buffer: _Data, *, fill: bool = False, timeout: float | None = None
    ) -> Operation[int]: ...
    def put(
        self, key: RemoteKey, offset: int, data: _Data, *, timeout: float | None = None
    ) -> Operation[None]: ...
    def get(
        self, key: RemoteKey, offset: int, nbytes: int, *, timeout: float | None = None
    ) -> Operation[bytes]: ...
    def get_into(
        self, key: RemoteKey, offset: int, buffer: _Data, *, timeout: float | None = None
    ) -> Operation[None]: ...
    def atomic(
        self,
        key: RemoteKey,
        offset: int,
        op: _Atomic,
        value: int,
        *,
        size: int = 8,
        timeout: float | None = None,
    ) -> Operation[None]: ...
    def fetch_atomic(
        self,
        key: RemoteKey,
        offset: int,
        op: _Atomic,
        value: int,
        *,
        size: int = 8,
        timeout: float | None = None,
    ) -> Operation[int]: ...
    def compare_swap(
        self,
        key: RemoteKey,
        offset: int,
        expected: int,
        new: int,
        *,
        size: int = 8,
        timeout: float | None = None,
    ) -> Operation[int]: ...
    def flush(self, *, timeout: float | None = None) -> Operation[None]: ...
    def shutdown(self, *, timeout: float | None = None) -> Operation[None]: ...
    def wait_ended(self, *, timeout: float | None = None) -> Operation[None]: ...
    def close(self, *, timeout: float | None = None) -> Operation[None]: ...
    def _send_bundle(self, parts: Iterable[_Data]) -> Operation[None]: ...
    def _recv_bundle(self, timeout: float | None = None) -> Operation[list[memoryview]]: ...
    def __aenter__(self) -> Operation[Self]: ...
    def __aexit__(self, kind: object, value: object, traceback: object, /) -> Operation[None]: ...

class AsyncWorker(_AsyncReceiver, _WorkerBase):
    def __new__(cls, **settings: object) -> Self: ...
    def connect(
        self,
        host: str,
        port: int,
        *,
        client_id: int = 0,
        local_address: tuple[str, int] | None = None,
        timeout: float | None = None,
    ) -> Operation[Endpoint]: ...
    def connect_worker(self, address: _Data) -> Endpoint: ...
    def joined(self, *, timeout: float | None = None) -> Operation[Endpoint]: ...
    def flush(self, *, timeout: float | None = None) -> Operation[None]: ...
    def close(self, *, timeout: float | None = None) -> Operation[None]: ...

@type_check_only
class _BlockingReceiver:
    @overload
    def recv(
        self,
        *,
        tag: int = 0,
        mask: int | None = None,
        copy: Literal[True] = True,
        timeout: float | None = None,
    ) -> bytes: ...
    @overload
    def recv(
        self,
        *,
        tag: int = 0,
        mask: int | None = None,
        copy: Literal[False],
        timeout: float | None = None,
    ) -> memoryview: ...
    @overload
    def recv(
        self, *, tag: int = 0, mask: int | None = None, copy: bool, timeout: float | None = None
    ) -> bytes | memoryview: ...
    @overload
    def recvfrom(
        self,
        *,
        tag: int = 0,
        mask: int | None = None,
        copy: Literal[True] = True,
        timeout: float | None = None,
    ) -> tuple[bytes, Envelope[BlockingEndpoint]]: ...
    @overload
    def recvfrom(
        self,
        *,
        tag: int = 0,
        mask: int | None = None,
        copy: Literal[False],
        timeout: float | None = None,
    ) -> tuple[memoryview, Envelope[BlockingEndpoint]]: ...
    @overload
    def recvfrom(
        self, *, tag: int = 0, mask: int | None = None, copy: bool, timeout: float | None = None
    ) -> tuple[bytes | memoryview, Envelope[BlockingEndpoint]]: ...
    def recv_into(
        self, buffer: _Data, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> int: ...
    def recvfrom_into(
        self, buffer: _Data, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> Envelope[BlockingEndpoint]: ...
    def recv_array(
        self, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> NDArray[Any]: ...
    def recv_pickle(
        self, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> Any: ...
    def probe(
        self, *, tag: int = 0, mask: int | None = None, timeout: float | None = None
    ) -> Envelope[BlockingEndpoint]: ...
    def probe_nowait(
        self, *, tag: int = 0, mask: int | None = None
    ) -> Envelope[BlockingEndpoint] | None: ...
    @overload
    def am_recv(
        self, *, copy: Literal[True] = True, timeout: float | None = None
    ) -> ActiveMessage[bytes, BlockingEndpoint]: ...
    @overload
    def am_recv(
        self, *, copy: Literal[False], timeout: float | None = None
    ) -> ActiveMessage[memoryview, BlockingEndpoint]: ...
    @overload
    def am_recv(
        self, *, copy: bool, timeout: float | None = None
    ) -> ActiveMessage[bytes | memoryview, BlockingEndpoint]: ...
    def am_claim(self, *, timeout: float | None = None) -> Claim[BlockingEndpoint, int]: ...

@final
class BlockingEndpoint(_BlockingReceiver, _EndpointBase):
    def __new__(cls, other: Endpoint | BlockingEndpoint, /) -> Self: ...
    def send(
        self, data: _Data, tag: int = 0, *, sync: bool = False, timeout: float | None = None
    ) -> None: ...
    def send_array(self, array: _Data, tag: int = 0, *, timeout: float | None = None) -> None: ...
    def send_pickle(self, obj: object, tag: int = 0, *, timeout: float | None = None) -> None: ...
    def am_send(
        self, id: int, payload: _Data, *, header: _Data | None = None, timeout: float | None = None
    ) -> None: ...
    def send_frames(self, frames: Iterable[_Data], *, timeout: float | None = None) -> None: ...
    @overload
    def recv_frames(
        self, *, copy: Literal[True] = True, timeout: float | None = None
    ) -> list[bytes]: ...
    @overload
    def recv_frames(
        self, *, copy: Literal[False], timeout: float | None = None
    ) -> list[memoryview]: ...
    @overload
    def recv_frames(
        self, *, copy: bool, timeout: float | None = None
    ) -> list[bytes | memoryview]: ...
    @overload
    def call(
        self,
        method: int,
        frames: Iterable[_Data] | None = None,
        *,
        copy: Literal[True] = True,
        timeout: float | None = None,
    ) -> list[bytes]: ...
    @overload
    def call(
        self,
        method: int,
        frames: Iterable[_Data] | None = None,
        *,
        copy: Literal[False],
        timeout: float | None = None,
    ) -> list[memoryview]: ...
    @overload
    def call(
        self,
        method: int,
        frames: Iterable[_Data] | None = None,
        *,
        copy: bool,
        timeout: float | None = None,
    ) -> list[bytes | memoryview]: ...
    @overload
    def recv_request(
        self, *, copy: Literal[True] = True, timeout: float | None = None
    ) -> Request[bytes, None]: ...
    @overload
    def recv_request(
        self, *, copy: Literal[False], timeout: float | None = None
    ) -> Request[memoryview, None]: ...
    @overload
    def recv_request(
        self, *, copy: bool, timeout: float | None = None
    ) -> Request[bytes | memoryview, None]: ...
    def write(self, data: _Data, *, timeout: float | None = None) -> None: ...
    def read(self, nbytes: int = 65536, *, timeout: float | None = None) -> bytes: ...
    def readexactly(self, nbytes: int, *, timeout: float | None = None) -> bytes: ...
    def readinto(
        self, buffer: _Data, *, fill: bool = False, timeout: float | None = None
    ) -> int: ...
    def put(
        self, key: RemoteKey, offset: int, data: _Data, *, timeout: float | None = None
    ) -> None: ...
    def get(
        self, key: RemoteKey, offset: int, nbytes: int, *, timeout: float | None = None
    ) -> bytes: ...
    def get_into(
        self, key: RemoteKey, offset: int, buffer: _Data, *, timeout: float | None = None
    ) -> None: ...
    def atomic(
        self,
        key: RemoteKey,
        offset: int,
        op: _Atomic,
        value: int,
        *,
        size: int = 8,
        timeout: float | None = None,
    ) -> None: ...
    def fetch_atomic(
        self,
        key: RemoteKey,
        offset: int,
        op: _Atomic,
        value: int,
        *,
        size: int = 8,
        timeout: float | None = None,
    ) -> int: ...
    def compare_swap(
        self,
        key: RemoteKey,
        offset: int,
        expected: int,
        new: int,
        *,
        size: int = 8,
        timeout: float | None = None,
    ) -> int: ...
    def flush(self, *, timeout: float | None = None) -> None: ...
    def shutdown(self, *, timeout: float | None = None) -> None: ...
    def wait_ended(self, *, timeout: float | None = None) -> None: ...
    def close(self, *, timeout: float | None = None) -> None: ...
    def _recv_bundle(self, timeout: float | None = None) -> list[memoryview]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, value: object, traceback: object, /) -> None: ...

class BlockingWorker(_BlockingReceiver, _WorkerBase):
    def __new__(cls, **settings: object) -> Self: ...
    def connect(
        self,
        host: str,
        port: int,
        *,
        client_id: int = 0,
        local_address: tuple[str, int] | None = None,
        timeout: float | None = None,
    ) -> BlockingEndpoint: ...
    def connect_worker(self, address: _Data) -> BlockingEndpoint: ...
    def joined(self, *, timeout: float | None = None) -> BlockingEndpoint: ...
    def flush(self, *, timeout: float | None = None) -> None: ...
    def close(self, *, timeout: float | None = None) -> None: ...
