import asyncio
import inspect
import os
import signal
import sys

import gpu_kit
import kit
import pytest
import uvloop

# Worker addresses would otherwise offer the machine's outward interfaces.
os.environ["PLAIT_NET_DEVICES"] = "lo"
# A shell's background job ignores Ctrl-C, and so would the children that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test in a loop of its own, which is uvloop's if its flavour says so."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    problems = []

    async def watched():
        asyncio.get_running_loop().set_exception_handler(lambda _, it: problems.append(it))
        await test(**arguments)

    (uvloop if pyfuncitem.funcargs.get("flavour") == "uvloop" else asyncio).run(watched())
    assert not problems
    return True


@pytest.fixture(params=["shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture(params=["asyncio", "uvloop", "blocking"])
def flavour(request):
    return request.param


@pytest.fixture
def isolated():
    """For a test that listens on every interface, or on a fixed port."""
    with open("/proc/net/route") as table:
        assert len(table.readlines()) <= 1, "run this test under tests/tools/loopback-only"


@pytest.fixture
def gpu():
    """Starts the CUDA driver, which `tests/python/run` provides, and frees what the test made."""
    gpu_kit.driver()
    with gpu_kit.cleanups:
        yield


@pytest.fixture
def libraries(monkeypatch):
    for name, module in gpu_kit.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(gpu_kit, "current_streams", {})


@pytest.fixture
def spawn():
    """Starts functions in processes of their own, which must end well unless they are killed."""
    processes = kit.Processes()
    yield processes
    processes.finish()


@pytest.fixture
def meet(spawn, flavour, transport):
    """Gives an endpoint to a new process that runs `peer(ep, *arguments)`, in the same flavour."""

    async def meet(peer, *arguments, **settings):
        worker = kit.worker(flavour, transport, **settings)
        listener = await worker.listen("127.0.0.1", 0)
        meet.worker = worker
        meet.process = spawn(
            kit.visit, flavour, transport, listener.port, peer, arguments, settings
        )
        ep = await listener.accept(timeout=60)
        assert ep.path.transport == transport
        return ep

    return meet
