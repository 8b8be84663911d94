"""The installed package: its command, its stubs, its docstrings and the manual's examples."""

import dataclasses
import inspect
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import plait
import pytest
from kit import ROOT, outcome, printed_by, samples, script

COMMAND = Path(sys.executable).with_name("plait")


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=150, **options)


def test_the_command_is_included(tmp_path):
    assert run(COMMAND, "--version").stdout == f"plait {plait.__version__}\n"
    # The second process must not take this for the package.
    (tmp_path / "plait.py").write_text("raise SystemExit(3)")
    perf = run(COMMAND, *"perf -t tag_lat -s 8 -n 1000 --json".split(), cwd=tmp_path)
    assert (perf.returncode, perf.stderr) == (0, "") and "shm" in str(json.loads(perf.stdout))
    wrong = run(sys.executable, "-m", "plait", "nonsense")
    assert wrong.returncode == 2 and "Usage: plait" in wrong.stderr


def test_ctrl_c_ends_the_command():
    words = [COMMAND, *"perf --server --bind 127.0.0.1:0".split()]
    server = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    server.stdout.readline()
    time.sleep(0.05)
    server.send_signal(signal.SIGINT)
    assert outcome(server) == (-signal.SIGINT, "", "")


def test_the_stubs_agree_with_the_module(tmp_path):
    # Before Python 3.12 a class cannot show that it is a buffer. The modules have no stubs.
    allowed = "plait.*Region.__buffer__", "plait._arrays.*", "plait._staging.missing"
    (tmp_path / "allowed").write_text("\n".join(allowed))
    words = "-m mypy.stubtest plait --allowlist allowed --ignore-unused-allowlist"
    checked = run(sys.executable, *words.split(), cwd=tmp_path)
    assert checked.returncode == 0, checked.stdout


def public(thing):
    return {name: it for name, it in inspect.getmembers(thing) if not name.startswith("_")}


@pytest.mark.parametrize("module", [plait, plait.blocking])
def test_everything_has_a_docstring(module):
    things = {name: getattr(module, name) for name in module.__all__ if name != "__version__"}
    for name, thing in things.items():
        assert thing.__doc__, name
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            assert [key for key, it in public(thing).items() if not it.__doc__] == [], name


def test_both_flavours_have_the_same_verbs():
    for name in plait.blocking.__all__:
        ours, theirs = getattr(plait, name), getattr(plait.blocking, name)
        assert public(ours).keys() == public(theirs).keys()


def test_values_can_gain_fields_since_their_order_is_not_public():
    for kind in plait.Path, plait.Gpu, plait.Counter:
        fields = dataclasses.fields(kind)
        assert all(it.kw_only and it.default is dataclasses.MISSING for it in fields), kind
        assert kind.__match_args__ == ()


def test_only_a_worker_has_a_fence():
    worker = plait.blocking.Worker()
    assert not hasattr(worker.connect_worker(worker.address), "fence")
    worker.fence()
    worker.close()
    with pytest.raises(plait.ClosedError):
        worker.fence()


def test_importing_is_light_and_numpy_is_optional():
    process = script("""
        import sys
        sys.modules["numpy"] = None
        import plait
        worker = plait.blocking.Worker()
        own = worker.connect_worker(worker.address)
        own.send(memoryview(b"abcdef")[::2])
        try:
            own.recv_array()
        except ImportError as error:
            print(error, own.recv(), "asyncio" in sys.modules)
    """)
    expected = "send_array and recv_array need NumPy: pip install numpy b'ace' False\n"
    assert outcome(process) == (0, expected, "")


SAMPLES = samples("docs/python.md", "python") + samples("bindings-python/README.md", "python")


@pytest.mark.parametrize("number", range(len(SAMPLES)))
def test_the_manual_s_samples_print_what_they_say(number, tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLES[number])
    ran = run(sys.executable, tmp_path / "sample.py")
    assert (ran.returncode, ran.stdout.splitlines()) == (0, printed_by(SAMPLES[number])), ran.stderr


def test_the_echo_examples_talk_to_each_other():
    folder = ROOT / "examples/python"
    words = [sys.executable, folder / "echo_server.py", "127.0.0.1:0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            client = run(sys.executable, folder / "echo_client.py", address)
        finally:
            server.kill()
    assert client.stdout == "tag 1: one\ntag 2: two\ntag 3: three\n", client.stderr
