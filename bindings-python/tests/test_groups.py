"""How groups form, fail and end, and the programs that use them."""

import asyncio
import os
import re
import signal
import socket
import sys
import threading
import time
import weakref

import kit
import numpy as np
import plait
import pytest
from kit import ROOT, SOON, outcome, printed_by, samples, script
from test_package import COMMAND, run


@pytest.fixture
def rendezvous():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def launch(ranks, *words):
    ran = run(COMMAND, "run", "-n", str(ranks), "--", sys.executable, *words)
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout


def test_the_data_parallel_example_converges_to_the_same_weights_everywhere():
    output = launch(3, ROOT / "examples/python/data_parallel.py")
    losses = [float(it) for it in re.findall(r"loss (\S+)", output)]
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0] / 50, output
    weights = dict(re.findall(r"rank (\d) of 3: weights (\w+)", output))
    assert len(weights) == 3 and len(set(weights.values())) == 1, output


SAMPLES = samples("docs/python-groups.md", "python")


@pytest.mark.parametrize("number", range(len(SAMPLES)))
def test_the_manual_s_samples_print_what_they_say(number):
    quiet = "import os, sys\nif os.environ['PLAIT_RANK'] != '0': sys.stdout = None\n"
    assert launch(4, "-c", quiet + SAMPLES[number]).splitlines() == printed_by(SAMPLES[number])


def test_a_group_and_its_other_ways_to_run_have_one_public_type():
    with plait.Group.from_env() as group:
        assert all(isinstance(it, plait.Collectives) for it in (group, group.start, group.prepare))


def test_with_no_launcher_and_no_numpy_there_is_a_group_of_one():
    process = script("""
        import sys
        sys.modules["numpy"] = None
        import plait
        group = plait.Group.from_env()
        group.barrier()
        group.start.barrier().wait()
        try:
            group.allreduce(1)
        except ImportError as error:
            print(group, error)
    """)
    expected = "<plait.Group, rank 0 of 1> collectives on arrays need NumPy: pip install numpy\n"
    assert outcome(process) == (0, expected, "")


def test_ranks_meet_at_an_address_and_split(rendezvous):
    def work(rank):
        with plait.Group(rank, 3, rendezvous, secret="x" * 32, group_timeout="30s") as group:
            assert (group.rank, group.size, group.timeout) == (rank, 3, 30)
            part = group.split(7 if rank else None, -rank)
        return part and (part.rank, part.allgather(rank).tolist())

    assert kit.on_each(range(3), work) == [None, (1, [2, 1]), (0, [2, 1])]


def test_another_secret_is_refused(rendezvous):
    def work(rank):
        with pytest.raises(plait.AccessDeniedError if rank else plait.TimedOutError):
            plait.Group(rank, 2, rendezvous, secret=str(rank) * 32, group_timeout="1s")

    kit.on_each(range(2), work)


def test_the_exception_of_an_all_gather_is_the_cause():
    for allgather, cause in (lambda _: 1 / 0, ZeroDivisionError), (lambda it: [it], ValueError):
        with pytest.raises(plait.CallbackError) as caught:
            plait.Group.from_allgather(0, 2, allgather)
        assert isinstance(caught.value.__cause__, cause)


@pytest.mark.parametrize(
    ("function", "cause"), [(lambda *_: 1 / 0, ZeroDivisionError), (lambda *_: None, ValueError)]
)
def test_the_exception_of_a_reduction_is_the_cause(function, cause):
    first, second = kit.form(2)
    pending = first.start.reduce([1], function)
    # The root's own thread runs the function, and tells the other rank in either call.
    with pytest.raises(plait.CallbackError) as caught:
        second.reduce([1], function)
        second.barrier()
    assert caught.value.__cause__ is None
    with pytest.raises(plait.CallbackError) as caught:
        pending.wait()
    assert isinstance(caught.value.__cause__, cause)
    first.close()


def test_ctrl_c_in_a_reduction_stays_what_it_is():
    first, second = kit.form(2)
    second.reduce([1], np.add)
    with pytest.raises(KeyboardInterrupt):
        first.reduce([1], lambda *_: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(plait.CallbackError):
        first.barrier()


def test_a_reduction_cannot_use_its_group():
    first, second = kit.form(2)
    second.reduce([1], np.add)
    with pytest.raises(plait.CallbackError, match="cannot use its own group"):
        first.reduce([1], lambda *_: first.barrier())


def test_ranks_that_disagree_are_told():
    first, second = kit.form(2)
    second.start.allreduce(1.0)
    with pytest.raises(plait.InvalidInputError, match="f64, not i64|i64, not f64"):
        first.allreduce(1)


def test_a_wait_that_times_out_leaves_the_collective_running():
    first, second = kit.form(2)
    own = np.ones(4)[::2]
    pending = first.start.allreduce(own)
    assert not pending.test()
    with pytest.raises(plait.TimedOutError, match="still running"):
        pending.wait(timeout=0.12)
    own[:] = 5
    with pytest.raises(plait.InvalidInputError, match="running"):
        pending.start()
    waiters = [threading.Thread(target=pending.wait) for _ in range(2)]
    for waiter in waiters:
        waiter.start()
    assert second.allreduce([1.0, 2.0]).tolist() == pending.wait().tolist() == [2, 3]
    for waiter in waiters:
        waiter.join()
    assert pending.test()


def test_the_group_s_timeout_fails_it():
    first, second = kit.form(2)
    first.timeout = SOON
    assert first.timeout == SOON
    with first:
        for _ in range(2):
            with pytest.raises(plait.TimedOutError, match="rank 1"):
                first.barrier()
    second.timeout = None
    assert second.timeout is None


def test_an_abort_ends_the_waits_of_threads_and_ranks():
    first, second = kit.form(2)
    kit.on_each([first, second], plait.Group.barrier)
    first.check()
    threading.Timer(SOON, first.abort).start()
    with first, pytest.raises(plait.AbortedError):
        first.broadcast(1, root=1)
    with pytest.raises(plait.AbortedError, match="rank 0"):
        second.barrier()
    with pytest.raises(plait.AbortedError, match="rank 0"):
        second.check()


def test_with_closes_or_aborts():
    for leaving, error in (SystemExit(0), plait.ClosedError), (KeyError(), plait.AbortedError):
        first, second = kit.form(2)
        kit.on_each([first, second], plait.Group.barrier)
        with pytest.raises(type(leaving)), first:
            raise leaving
        for group in first, second:
            with pytest.raises(error):
                group.barrier()


async def test_an_await_leaves_the_loop_free_and_can_be_cancelled(flavour):
    first, second = kit.form(2)
    pending = first.start.allreduce(1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pending, SOON)
    assert await asyncio.gather(pending, second.start.allreduce(2)) == [3, 3]


def test_a_dropped_collective_keeps_its_arrays_and_its_group():
    first, second = kit.form(2)
    own = np.ones(kit.MIB)
    kept = weakref.ref(own)
    first.start.allreduce(own, np.add, out=own)
    del first, own
    time.sleep(SOON)
    assert kept() is not None
    assert (second.allreduce(np.ones(kit.MIB), np.add) == 2).all()
    kit.until(lambda: second.rank and kept() is None)
    with pytest.raises(plait.ClosedError):
        second.barrier()


def test_dropped_groups_leave_nothing_behind():
    kit.form(1)
    before = kit.descriptors()
    kit.on_each(kit.form(3), plait.Group.barrier)
    kit.until(lambda: kit.descriptors() <= before)


def test_an_exit_finishes_what_was_started(rendezvous):
    process = script(
        """
        import sys, numpy, plait
        group = plait.Group(0, 2, sys.argv[1])
        pending = group.start.allreduce(numpy.ones(10**6), numpy.add)
        """,
        rendezvous,
    )
    with plait.Group(1, 2, rendezvous, group_timeout="30s") as group:
        time.sleep(0.4)
        assert (group.allreduce(np.ones(10**6), np.add) == 2).all()
    assert outcome(process) == (0, "", "")


def test_an_exit_by_an_exception_does_not_wait_for_long(rendezvous):
    source = """
        import sys, plait
        group = plait.Group(0, 2, sys.argv[1])
        group.barrier()
        pending = group.start.barrier()
        raise KeyError
    """
    process = script(source, rendezvous)
    group = plait.Group(1, 2, rendezvous, group_timeout="30s")
    group.barrier()
    began = time.monotonic()
    assert outcome(process)[0] == 1 and time.monotonic() - began < 9
    with pytest.raises(plait.AbortedError):
        group.allreduce(1)


def broadcasts_and_leaves(rendezvous):
    plait.Group(0, 2, rendezvous, transports="tcp").start.broadcast(np.ones(kit.MIB))


def test_a_child_of_multiprocessing_finishes_too(spawn, rendezvous):
    spawn(broadcasts_and_leaves, rendezvous)
    with plait.Group(1, 2, rendezvous, group_timeout="30s") as group:
        time.sleep(0.2)
        assert group.broadcast(np.zeros(kit.MIB)).all()


def test_a_fork_leaves_the_parent_s_group_alone(rendezvous):
    source = """
        import os, sys, warnings, plait
        warnings.simplefilter("ignore")
        group = plait.Group(0, 2, sys.argv[1])
        pending = group.start.allreduce(1)
        if os.fork() == 0:
            for call in group.close, group.barrier, pending.wait, pending.start:
                try:
                    call()
                except plait.ForkedError:
                    print("forked")
            sys.exit()
        print(os.wait()[1], flush=True)
        print(pending.wait())
    """
    process = script(source, rendezvous)
    with plait.Group(1, 2, rendezvous, group_timeout="30s") as group:
        assert [process.stdout.readline() for _ in range(5)] == ["forked\n"] * 4 + ["0\n"]
        assert group.allreduce(2) == 3
    assert outcome(process) == (0, "3\n", "")


def interrupt(call):
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call()


@pytest.mark.parametrize("rank", [0, 1])
def test_ctrl_c_ends_forming(rank, rendezvous):
    interrupt(lambda: plait.Group(rank, 2, rendezvous, group_timeout="30s"))


@pytest.mark.parametrize(
    "call",
    [
        plait.Group.barrier,
        lambda group: group.allreduce(np.ones(1)),
        lambda group: group.split(0),
        lambda group: (group.start.barrier(), group.close()),
    ],
)
def test_ctrl_c_ends_a_blocking_call_and_fails_the_group(call):
    first, _second = kit.form(2)
    interrupt(lambda: call(first))
    with pytest.raises(plait.AbortedError, match="interrupted"):
        first.barrier()


def test_ctrl_c_in_a_wait_leaves_the_collective_running():
    first, second = kit.form(2)
    pending = first.start.allreduce(1)
    interrupt(pending.wait)
    assert second.allreduce(2) == pending.wait() == 3


def test_a_prepared_collective_notices_data_that_it_no_longer_stands_for():
    class Movable:
        array = np.ones(2)

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    (group,) = kit.form(1)
    values, tensor = [1.0], Movable()
    of_list, of_tensor = group.prepare.allreduce(values), group.prepare.allreduce(tensor)
    assert of_list.start().wait() == [1.0] and of_tensor.start().wait().tolist() == [1, 1]
    values[0], tensor.array = 2.0, np.zeros(2)
    with pytest.raises(plait.InvalidInputError, match="has changed"):
        of_list.start()
    with pytest.raises(plait.InvalidInputError, match="has moved"):
        of_tensor.start()
    group.check()


def test_a_reduction_cannot_wait_for_its_own_collective():
    first, second = kit.form(2)
    pending = first.start.reduce([1], lambda left, right: pending.wait())
    threading.Timer(SOON, second.reduce, ([1], lambda left, right: left)).start()
    with first, pytest.raises(plait.CallbackError, match="cannot use its own group"):
        pending.wait()
