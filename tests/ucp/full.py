#!/usr/bin/env python3
"""Runs unmodified programs from conda-forge and PyPI on plait's libucp, over shm and TCP."""

import os
import re
import signal
import tarfile
from functools import partial
from pathlib import Path

from harness import (
    BUILT,
    HERE,
    PORTS,
    Case,
    Setup,
    compile_c,
    conda,
    expect,
    main,
    output_of,
    started,
)

PEERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait-peers"
MPI4PY = "4.1.2"
MPI4PY_TESTS = PEERS / f"mpi4py-{MPI4PY}/test"
UCXX = PEERS / "ucxx"
UCXX_PACKAGES = ["ucxx-cu12==0.52.*"]

MODULES = """
    test_p2p_buf test_p2p_obj test_p2p_buf_matched test_p2p_obj_matched test_msgzero test_request
    test_util_pkl5 test_cco_buf test_cco_obj test_cco_vec test_cco_nb_buf test_cco_nb_vec test_win
    test_rma test_rma_nb
"""
MESSAGES = "tag_lat tag_bw tag_sync_lat tag_sync_bw stream_lat stream_bw ucp_am_lat ucp_am_bw"
TRANSFERS = "ucp_put_lat ucp_put_bw ucp_get"
ATOMICS = "ucp_add ucp_fadd ucp_swap ucp_cswap"
EVERY = f"{MESSAGES} {TRANSFERS} {ATOMICS}"
# Options of ucx_perftest, and the tests that each applies to.
VARIANTS = {
    "-s 8": EVERY,
    "-s 4": ATOMICS,
    "-s 20000": f"{MESSAGES} {TRANSFERS}",
    "-s 2000000 -n 20": f"{MESSAGES} {TRANSFERS}",
    "-M serialized": "tag_lat ucp_put_bw",
    "-M multi": EVERY,
    "-T 2": "tag_lat tag_bw stream_bw ucp_am_bw ucp_put_bw ucp_get ucp_fadd",
    "-D iov,iov -s 16,48,1000": MESSAGES,
    "-D iov,contig -s 16,48,8192,70000": MESSAGES,
    # With long lists at the receiver, the other tests confuse parts with bytes.
    "-D iov,iov -s 16,48,8192,70000": "tag_lat tag_bw tag_sync_lat tag_sync_bw",
    # Nothing wakes the target of a one-sided test, on UCX either.
    "-I -E sleep": MESSAGES,
    "-I -E sleep -s 2000000 -n 20": "tag_lat tag_bw ucp_am_bw",
    "-e": "tag_lat ucp_am_bw ucp_put_bw",
    "-z -s 20000": "tag_bw ucp_am_bw ucp_put_bw ucp_get",
    "-B": "ucp_put_bw",
    "-C": "tag_lat tag_bw",
    "-U": "tag_lat tag_bw",
    "-O 64": "tag_bw ucp_get ucp_fadd",
    "-r recv_data -s 20000": "stream_lat stream_bw",
    "-H 64 -y -s 200000": "ucp_am_lat ucp_am_bw",
}


def prepare(_build: Path) -> None:
    python = conda() / "bin/python"
    conda("mpich")
    compile_c("shmem", conda() / "bin/oshcc", HERE / "shmem.c")
    if not MPI4PY_TESTS.exists():
        source = ["--no-deps", "--no-binary", "mpi4py", f"mpi4py=={MPI4PY}"]
        output_of(python, "-m", "pip", "download", "-d", PEERS, *source)
        with tarfile.open(PEERS / f"mpi4py-{MPI4PY}.tar.gz") as archive:
            archive.extractall(PEERS)
    if not (UCXX / "installed").exists():
        output_of(python, "-m", "venv", "--clear", UCXX)
        output_of(UCXX / "bin/pip", "install", *UCXX_PACKAGES)
        (UCXX / "installed").touch()


def perftest(words: str, setup: Setup) -> None:
    setup.perftest(conda() / "bin/ucx_perftest", f"-n 200 -w 10 {words}")


def io_demo(words: str, setup: Setup) -> None:
    port = next(PORTS)
    common = [str(conda() / "bin/io_demo"), "-q", "-p", str(port), *words.split()]
    with started([*setup.launcher(), *common], setup.env) as server:
        server.await_port(port)
        client = setup.run([*common, "-o", "read,write", "-i", "600", "-w", "16", "127.0.0.1"])
        server.child.send_signal(signal.SIGINT)
        output = client + server.finish()
    expect("Client exit with status 'OK'" in client, "the client did not finish", client)
    expect("ERROR" not in output, "there was an error", output)
    setup.prove(output, 2)


def mpi4py(mpi: str, ranks: int, setup: Setup) -> str:
    prefix = conda(mpi)
    words = [str(prefix / "bin/python"), "-B", str(MPI4PY_TESTS / "main.py"), *MODULES.split()]
    path = f"{prefix}/bin:{os.environ['PATH']}"
    if mpi == "openmpi":
        output = setup.open_mpi(prefix / "bin/mpirun", ranks, words, 1800, PATH=path)
    else:
        here = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
        launcher = [str(prefix / "bin/mpiexec"), *here, "-n", str(ranks)]
        output = setup.run([*launcher, *words], 1800, PATH=path)
        setup.prove(output, ranks)
    ran, skipped = re.findall(r"Ran (\d+) tests", output), re.findall(r"skipped=(\d+)", output)
    expect(len(ran) == ranks, "a rank did not finish", output)
    skips = max(map(int, skipped), default=0)
    counts = f"{int(ran[0]) - skips} passed, {skips} skipped"
    if (mpi, ranks) == ("openmpi", 2):
        expect(counts == "753 passed, 14 skipped", f"{counts}, unlike on UCX", output)
    return counts


def shmem(setup: Setup) -> None:
    path = f"{conda()}/bin:{os.environ['PATH']}"
    output = setup.open_mpi(conda() / "bin/oshrun", 2, [BUILT / "shmem"], PATH=path)
    expect(output.count("shmem: ok") == 2, "a process did not finish", output)


def ucxx(mode: str, setup: Setup) -> None:
    output = setup.run([UCXX / "bin/python", HERE / "ucxx_echo.py"], UCXPY_PROGRESS_MODE=mode)
    expect("echo: ok" in output, "there was no echo", output)
    setup.prove(output, 2)


CASES: dict[str, Case] = {
    f"perftest {test} {options}": partial(perftest, f"-t {test} {options}")
    for options, tests in VARIANTS.items()
    for test in tests.split()
}
for mode, flag in ("tag", ""), ("am", "-A"):
    for options in "-d 16:4K", "-d 4K:1M", "-d 64K:1M -k 16384 -z -C 7":
        CASES[f"io_demo {mode} {options}"] = partial(io_demo, f"{flag} {options}")
CASES["shmem"] = shmem
for mode in "thread", "thread-polling", "polling", "blocking":
    CASES[f"ucxx {mode}"] = partial(ucxx, mode)
for mpi, ranks in ("openmpi", 2), ("mpich", 2), ("openmpi", 4):
    CASES[f"mpi4py {mpi} {ranks} ranks"] = partial(mpi4py, mpi, ranks)

if __name__ == "__main__":
    main(prepare, CASES, {})
