"""Lets one `async def` test run on asyncio, on uvloop and on the blocking API."""

import asyncio
import concurrent.futures
import contextlib
import gc
import multiprocessing
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import plait
import uvloop

ROOT = Path(__file__).resolve().parents[2]
MIB = 1 << 20
# A size that every transport sends by rendezvous.
LARGE = 4 * MIB + 13
# A timeout that is meant to pass.
SOON = 0.02

# Its processes start quickly, and inherit nothing of the tests'.
forkserver = multiprocessing.get_context("forkserver")
forkserver.set_forkserver_preload(["numpy", "plait", "pytest", "uvloop"])

# The methods that never wait, in either flavour.
IMMEDIATE = """abort allocate connect_worker counter counters decline fence probe_nowait
    register reset_counters start_progress_thread""".split()


class Awaited:
    """A blocking object whose verbs must be awaited."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        member = getattr(self.inner, name)
        if not callable(member):
            return wrapped(member)

        def call(*arguments, **keywords):
            result = wrapped(member(*arguments, **keywords))
            return result if name in IMMEDIATE else asyncio.sleep(0, result)

        return call

    def __eq__(self, other):
        return self.inner == other.inner


def wrapped(value):
    if isinstance(value, tuple):
        return tuple(map(wrapped, value))
    blocking = plait.blocking.Endpoint, plait.blocking.Listener, plait.blocking.Worker
    messages = plait.Envelope, plait.ActiveMessage, plait.Claim, plait.Request
    return Awaited(value) if isinstance(value, blocking + messages) else value


def worker(flavour, transport, **settings):
    module = plait.blocking if flavour == "blocking" else plait
    return wrapped(module.Worker(transports="tcp" if transport == "tcp" else "all", **settings))


def visit(flavour, transport, port, peer, arguments, settings):
    async def main():
        visit.worker = worker(flavour, transport, **settings)
        await peer(await visit.worker.connect("127.0.0.1", port), *arguments)
        await visit.worker.close(timeout=60)

    (uvloop if flavour == "uvloop" else asyncio).run(main())


class Processes:
    def __init__(self):
        self.started = []

    def __call__(self, target, *arguments, context=forkserver):
        process = context.Process(target=target, args=arguments)
        process.start()
        self.started.append(process)
        return process

    def kill(self, process):
        self.started.remove(process)
        process.kill()
        process.join()

    def finish(self):
        for process in self.started:
            process.join(20)
            process.kill()
        assert [process.exitcode for process in self.started] == [0] * len(self.started)


def on_each(ranks, work):
    """The results of `work` for each of some ranks, in a thread each."""
    with concurrent.futures.ThreadPoolExecutor(len(ranks)) as pool:
        return list(pool.map(work, ranks))


def form(size, **settings):
    """Every rank of a new group."""
    cards, barrier = [None] * size, threading.Barrier(size, timeout=30)

    def join(rank):
        def allgather(own):
            cards[rank] = own
            barrier.wait()
            return cards

        return plait.Group.from_allgather(rank, size, allgather, group_timeout="30s", **settings)

    return on_each(range(size), join)


def noise(size, seed=0):
    block = random.Random(seed).randbytes(min(size, 65521))
    return (block * (size // 65521 + 1))[:size]


def until(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.002)


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


def is_stopped(process):
    with open(f"/proc/{process.pid}/stat") as stat:
        return ") T " in stat.read()


def descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


def is_resizable(buffer):
    try:
        buffer.append(0)
    except BufferError:
        return False
    buffer.pop()
    return True


def script(source, *arguments):
    """Starts an interpreter on some source, with warnings as errors."""
    command = [sys.executable, "-X", "dev", "-W", "error", "-c", textwrap.dedent(source)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*command, *map(str, arguments)], text=True, **pipes)


def outcome(process):
    """The exit status, output and error output of a script."""
    try:
        output, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    # In its debug mode asyncio reports any step that a busy machine has held up for 0.1 s.
    return process.returncode, output, re.sub(r"(?m)^Executing <.* took \S+ seconds\n", "", errors)


def samples(page, language):
    """The code blocks of a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def printed_by(sample):
    """What the comments of a sample say that it prints."""
    lines = re.findall(r"print\(.*\)  # (.*)", sample)
    assert lines
    return lines


# With no security, and with it.
DASK_COMMANDS, DASK_TLS_COMMANDS = samples("docs/python.md", "sh")


@contextlib.contextmanager
def dask_cluster(commands, **options):
    """Runs a scheduler and a worker, which a client must shut down. Gives the address."""
    lines = [shlex.split(it) for it in commands.replace("HOST", "127.0.0.1").splitlines()]
    folder = Path(sys.executable).parent
    processes = [subprocess.Popen([folder / it[0], *it[1:]], **options) for it in lines]
    try:
        yield lines[1][2]
        assert [process.wait(60) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


async def echo(ep):
    """Returns each tagged message, until the end."""
    while True:
        try:
            data, envelope = await ep.recvfrom(mask=0, copy=False)
        except plait.ClosedError:
            return
        await ep.send(data, envelope.tag)


async def idle(ep):
    """Waits for any end."""
    with contextlib.suppress(plait.PeerLostError):
        await ep.wait_ended()


async def stops_at_once(ep):
    await ep.send(b"")
    await ep.flush()
    os.kill(os.getpid(), signal.SIGSTOP)
