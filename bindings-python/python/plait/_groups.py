"""Groups of processes, and their collectives on arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from . import _native
from ._calls import Call, Op, Plan, copy
from ._common import watch_exit
from ._errors import InvalidInputError, TimedOutError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from . import _staging
    from ._native import _Data

    _Input = ArrayLike | _Data
    _Counts = Iterable[int] | NDArray[Any]
    _Array = NDArray[Any]
else:

    class _Staging:
        """Stands for the module until it is first used, since that imports NumPy."""

        def __getattr__(self, name: str) -> Any:
            import importlib

            globals()["_staging"] = module = importlib.import_module("._staging", __package__)
            return getattr(module, name)

    _staging = _Staging()

_T = TypeVar("_T", covariant=True)
# What a collective gives that has no result, a result on every rank, or one at the root.
_Nothing = TypeVar("_Nothing")
_Always = TypeVar("_Always")
_AtRoot = TypeVar("_AtRoot")

# How long the thread of an `await` outlasts its cancellation, at most.
_AWAIT_SLICE = 0.05
_BARRIER = Plan(Call("barrier"))


class Collective(Generic[_T]):
    """A collective from `Group.start` or `Group.prepare`. Under asyncio, `await` it.

    Leave its arrays alone from its start until a wait or a test has seen it end. If it is dropped
    meanwhile it runs to its end, and keeps them and its group for that long, but `out` may then
    stay as it was. Only a group's `start` and `prepare` construct one.
    """

    __module__ = "plait"

    def __init__(self, group: _native.Group, plan: Plan) -> None:
        self._native, self._plan = group.prepare(plan.call), plan
        self._was_started = False
        self._undelivered: tuple[tuple[Any, Any], ...] = ()

    def start(self) -> Self:
        """Starts it on what its input holds now. Any run before must have been waited for."""
        for check in self._plan.checks:
            check()
        return self._start()

    def _start(self) -> Self:
        # A second start is refused below, and must not disturb the first one's input.
        if self._plan.before and not self._native.is_running():
            copy(self._plan.before)
        # Ctrl-C may be raised when it has started.
        self._was_started, self._undelivered = True, self._plan.after
        self._native.start()
        return self

    def test(self) -> bool:
        """Tells whether it has finished, without waiting. It raises if the collective failed."""
        return self._finish(0)

    def wait(self, *, timeout: float | None = None) -> _T:
        """Waits, and gives the result, which is the same array for every run.

        After `timeout` or Ctrl-C the collective goes on, and can be waited for again.
        """
        if not self._finish(timeout):
            raise TimedOutError(f"the {self._plan.call.name} is still running")
        result: _T = self._plan.result
        return result

    def _finish(self, timeout: float | None) -> bool:
        if not self._was_started:
            raise InvalidInputError("the collective is only prepared: start it")
        if not self._native.wait(timeout):
            return False
        copy(self._undelivered)
        self._undelivered = ()
        return True

    def __await__(self) -> Generator[Any, None, _T]:
        import asyncio

        while not self.test():
            loop = asyncio.get_running_loop()
            yield from loop.run_in_executor(None, self._native.linger, _AWAIT_SLICE).__await__()
        return self.wait()

    def __repr__(self) -> str:
        return f"<plait.Collective {self._plan.call.name}>"


class Collectives(Generic[_Nothing, _Always, _AtRoot]):
    """The collectives, which every rank starts in the same order.

    `array` is anything that NumPy makes an array of, and is not changed unless it is also `out`.
    The result has its dtype, and is a new array or else `out`. Blocks are cut from, and joined
    along, the first axis. They are equal unless `counts` gives the rows of each rank's, and lie
    side by side unless `offsets` gives the first row of each.

    A `Group` is one, and so are its `start` and `prepare`; programs construct none. The type's
    parameters are what `barrier` gives, what `allreduce` gives, and what `reduce` gives.
    """

    __module__ = "plait"

    def __init__(self, native: _native.Group, run: Callable[[_native.Group, Plan], Any]) -> None:
        self._native, self._runner = native, run

    def _run(self, plan: Plan) -> Any:
        return self._runner(self._native, plan)

    def barrier(self) -> _Nothing:
        """Ends once every rank has started it."""
        result: _Nothing = self._run(_BARRIER)
        return result

    def broadcast(
        self, array: _Input | None, root: int = 0, *, out: _Data | None = None
    ) -> _Always:
        """Gives every rank the root's array.

        Each other rank gives an `array` or an `out` of the same shape and dtype.
        """
        result: _Always = self._run(_staging.broadcast(self._native, array, root, out))
        return result

    def reduce(
        self, array: _Input, op: Op = "sum", root: int = 0, *, out: _Data | None = None
    ) -> _AtRoot:
        """As `allreduce`, for the root alone. The others get None, and their `out` is ignored."""
        result: _AtRoot = self._run(_staging.reduce(self._native, array, op, root, out))
        return result

    def allreduce(self, array: _Input, op: Op = "sum", *, out: _Data | None = None) -> _Always:
        """Gives every rank all ranks' arrays combined element by element, with the same bits.

        `op` is "sum", "prod", "min", "max", "and", "or" or "xor", or a function of two arrays, or a
        `Reduction`. With `out=array` it works in place.
        """
        result: _Always
        if self._runner is _run:
            if (result := self._native.try_allreduce(array, op, out)) is not None:
                return result
        result = self._run(_staging.allreduce(array, op, out))
        return result

    def reduce_scatter(
        self,
        array: _Input,
        op: Op = "sum",
        *,
        counts: _Counts | None = None,
        out: _Data | None = None,
    ) -> _Always:
        """Gives each rank its block of what `allreduce` would give."""
        result: _Always = self._run(_staging.reduce_scatter(self._native, array, op, counts, out))
        return result

    def gather(
        self,
        array: _Input,
        root: int = 0,
        *,
        counts: _Counts | None = None,
        offsets: _Counts | None = None,
        out: _Data | None = None,
    ) -> _AtRoot:
        """As `allgather`, for the root alone. The others get None, and their `out` is ignored.

        If the root gives `counts` then all do, but the others may give `()`.
        """
        if root is None:
            raise TypeError("the root is a rank, not None")
        plan = _staging.gather(self._native, array, root, counts, offsets, out)
        result: _AtRoot = self._run(plan)
        return result

    def allgather(
        self,
        array: _Input,
        *,
        counts: _Counts | None = None,
        offsets: _Counts | None = None,
        out: _Data | None = None,
    ) -> _Always:
        """Gives every rank all ranks' arrays, concatenated in their order. A scalar is one row."""
        plan = _staging.gather(self._native, array, None, counts, offsets, out)
        result: _Always = self._run(plan)
        return result

    def scatter(
        self,
        array: _Input | None,
        root: int = 0,
        *,
        counts: _Counts | None = None,
        offsets: _Counts | None = None,
        out: _Data | None = None,
    ) -> _Always:
        """Gives each rank its block of the root's array.

        Each other rank gives an `array` like the root's, or None and an `out`. If the root gives
        `counts` then all do, but one that has an `out` may give `()`.
        """
        plan = _staging.scatter(self._native, array, root, counts, offsets, out)
        result: _Always = self._run(plan)
        return result

    def alltoall(
        self,
        array: _Input,
        *,
        send_counts: _Counts | None = None,
        recv_counts: _Counts | None = None,
        send_offsets: _Counts | None = None,
        recv_offsets: _Counts | None = None,
        out: _Data | None = None,
    ) -> _Always:
        """Makes block j of rank i's array block i of rank j's result.

        Where only `send_counts` are known, `alltoall(send_counts)` gives the `recv_counts`.
        """
        sends, receives = (send_counts, send_offsets), (recv_counts, recv_offsets)
        result: _Always = self._run(_staging.alltoall(self._native, array, sends, receives, out))
        return result


def _run(group: _native.Group, plan: Plan) -> Any:
    copy(plan.before)
    group.run(plan.call)
    copy(plan.after)
    return plan.result


def _start(group: _native.Group, plan: Plan) -> Collective[Any]:
    return Collective(group, plan)._start()


if TYPE_CHECKING:
    _Later = Collectives[Collective[None], Collective[_Array], Collective[_Array | None]]


class Group(Collectives[None, "_Array", "_Array | None"]):
    """One rank's part in a fixed set of processes that run collectives together.

    `Group(rank, size, "host:port")` forms one at an address where rank 0 listens until all have
    come; see also `from_env`. The keywords are settings, such as `secret`, as for a `Worker`.

    A call whose own arguments are wrong starts nothing. After any other error, or Ctrl-C in a
    blocking collective, the group has failed, and so do the ranks that need this one.
    """

    __module__ = "plait"

    def __init__(self, rank: int, size: int, rendezvous: str, **settings: object) -> None:
        self._adopt(_native.Group.join(rank, size, rendezvous, settings))

    def _adopt(self, native: _native.Group) -> Self:
        Collectives.__init__(self, native, _run)
        watch_exit()
        return self

    @classmethod
    def from_env(cls, **settings: object) -> Self:
        """Forms the group that the launcher describes: `plait run -n`, torchrun, Slurm or MPI's.

        With none, the process is a group of one.
        """
        return cls.__new__(cls)._adopt(_native.Group.from_env(settings))

    @classmethod
    def from_allgather(
        cls,
        rank: int,
        size: int,
        allgather: Callable[[bytes], Iterable[_Data]],
        **settings: object,
    ) -> Self:
        """Forms a group through an all-gather that the program has, such as mpi4py's.

        It is called once, with this rank's bytes, and returns those of every rank in their order.
        """
        native = _native.Group.from_allgather(rank, size, allgather, settings)
        return cls.__new__(cls)._adopt(native)

    @overload
    def split(self, color: int, key: int = 0) -> Group: ...
    @overload
    def split(self, color: int | None, key: int = 0) -> Group | None: ...
    def split(self, color: int | None, key: int = 0) -> Group | None:
        """Forms a group of the ranks that give the same `color`, ordered by `key` and then by rank.

        Every rank calls it. One that gives None gets None.
        """
        native = self._native.split(color, key)
        return native and Group.__new__(Group)._adopt(native)

    @property
    def rank(self) -> int:
        """This member's number, from 0."""
        return self._native.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._native.size

    @property
    def timeout(self) -> float | None:
        """The seconds that each collective may take before the group fails, or None for no limit.

        It starts as the setting `group_timeout`, and can be set.
        """
        return self._native.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._native.set_timeout(seconds)

    @functools.cached_property
    def start(self) -> _Later:
        """The same collectives, without waiting: `start.allreduce(x)` gives a `Collective`."""
        return Collectives(self._native, _start)

    @functools.cached_property
    def prepare(self) -> _Later:
        """The same collectives, each as a `Collective` to be started again and again."""
        return Collectives(self._native, Collective)

    def check(self) -> None:
        """Raises the error with which the group has failed or closed, as far as this rank knows."""
        self._native.check()

    def close(self) -> None:
        """Waits for this rank's collectives, and until what it sent is sure to arrive.

        It is no barrier. It raises the group's failure, unless a call has done so already.
        """
        self._native.close()

    def abort(self) -> None:
        """Fails the group, which ends the waits of other threads and of other ranks."""
        self._native.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self.abort()

    def __repr__(self) -> str:
        return f"<plait.Group, rank {self.rank} of {self.size}>"
