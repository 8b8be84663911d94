#!/usr/bin/env python3
"""Runs the plait command, and Debian's ucx_perftest and Open MPI on our libucp, over Soft-RoCE.

Run it with --compile on the host first, and then under tests/tools/rdma-vm.
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path[:0] = str(HERE.parent / "ucp"), str(HERE.parent / "manual")

import harness  # noqa: E402
from harness import BUILT, CARRIED, PORTS, Failure, Words, expect, started  # noqa: E402
from pages import blocks  # noqa: E402

PLAIT = harness.TARGET / "debug/plait"
ON_PLAIT: Words = [PLAIT, "run", "--report", "--"]
ALL_PORTS = [f"rxe{number}:1" for number in range(4)]
# The two ends of one cable.
CLIENT, SERVER = ALL_PORTS[:2]
MTU = 4096
MIB = 1 << 20


def run(words: Words, **env: str) -> str:
    with started(words, env) as process:
        return process.finish()


def packets_received(port: str) -> int:
    device, number = port.split(":")
    counters = Path("/sys/class/infiniband", device, "ports", number, "hw_counters")
    # The kernel otherwise gives a reading that is up to 10 ms old.
    (counters / "lifespan").write_text("0")
    return int((counters / "rcvd_pkts").read_text())


@contextmanager
def receiving(packets: int, *ports: str) -> Iterator[None]:
    """Checks that each of the ports meanwhile receives at least so many packets."""
    before = {port: packets_received(port) for port in ports}
    yield
    for port in ports:
        count = packets_received(port) - before[port]
        expect(count >= packets, f"{port} received {count} packets, not {packets} or more")


def prove(output: str, transport: str, ports: list[str]) -> None:
    """Checks that a process for each of the ports says that plait used it, by this transport."""
    tallies = CARRIED.findall(output)
    used = {name for tally in tallies for name in re.findall(r"by (\w+)", tally[2])}
    named = sorted(tally[2].partition("; ports: ")[2] for tally in tallies)
    expect(any(int(it[0]) + int(it[1]) for it in tallies), "plait carried nothing", output)
    expect(used - {"self"} == {transport}, f"the transports were {used}", output)
    expect(named == sorted(ports), f"the ports were {named}", output)


def info() -> None:
    text = run([PLAIT, "info"])
    for line in [*(f"RDMA port {it} (active)" for it in ALL_PORTS), "Transport rc (enabled)"]:
        expect(line in text, f"no line says {line}", text)
    for allowed, ports in ("all", ALL_PORTS), (SERVER, [SERVER]), ("lo", []):
        facts = json.loads(run([PLAIT, "info", "--json"], UCX_NET_DEVICES=allowed))
        rdma = [
            (it["usable"], it["ports"]) for it in facts["transports"] if it["ports"] is not None
        ]
        expect(rdma == [(bool(ports), ports)] * 2, f"with {allowed}, rc and ud have {rdma}")


def overview() -> None:
    for allowed, transports in ("all", ["shm", "rc", "ud", "tcp"]), ("lo", ["shm", "tcp"]):
        text = run([PLAIT, *"perf -s 8 -n 20 -w 2 --no-pin".split()], UCX_NET_DEVICES=allowed)
        expect(re.findall(r"(?m)^(\w+) +8 B", text) == transports, "other rows were due", text)
        expect(("rc: from rxe" in text) == ("rc" in transports), "the ports are amiss", text)


def check_rows(output: str, transport: str, port: str, count: int) -> None:
    result = json.loads(output)
    expect([it["transport"] for it in result["rows"]] == [transport] * count, "other rows", output)
    expect(result["ports"] == {transport: [port]}, f"the port is not {port}", output)


def perf_alone(transport: str) -> None:
    words = f"perf --transport {transport} -d {SERVER} -t tag_lat -n 100 -w 0 --no-pin --json"
    with receiving(200, SERVER):
        check_rows(run([PLAIT, *words.split()]), transport, SERVER, 1)


def perf_to_server(transport: str) -> None:
    port, tests = next(PORTS), ["tag_lat", "tag_bw", "ucp_am_bw", "ucp_put_bw", "ucp_get"]
    words = f"perf 127.0.0.1 -p {port} -x {transport} -d {CLIENT} --json"
    words += f" -t {','.join(tests)} --sizes 8,32k -n 32 -w 0"
    serve = f"perf --server -p {port} -d {SERVER}"
    with started([PLAIT, *serve.split()], {}) as server, receiving(MIB // MTU, CLIENT, SERVER):
        server.await_port(port)
        check_rows(run([PLAIT, *words.split()]), transport, CLIENT, 2 * len(tests))
        server.finish()


def perftest(test: str, size: int, count: int) -> None:
    port = next(PORTS)
    words = [*ON_PLAIT, *f"/usr/bin/ucx_perftest -p {port} -f".split()]
    options = f"127.0.0.1 -t {test} -s {size} -n {count} -w 1".split()
    packets = count * -(-size // MTU)
    with (
        started(words, {"UCX_TLS": "rc", "UCX_NET_DEVICES": SERVER}) as server,
        receiving(packets, CLIENT if test == "ucp_get" else SERVER),
    ):
        server.await_port(port)
        output = run([*words, *options], UCX_TLS="rc", UCX_NET_DEVICES=CLIENT)
        prove(output + server.finish(), "rc", [CLIENT, SERVER])


def ring(transport: str, **env: str) -> None:
    """Four ranks, of which neighbours are on different devices."""
    rank = 'UCX_NET_DEVICES=rxe$((OMPI_COMM_WORLD_RANK % 2)):1 exec "$0"'
    mpirun = "/usr/bin/mpirun.openmpi --allow-run-as-root -n 4 --oversubscribe --bind-to none"
    words = [*ON_PLAIT, *mpirun.split(), "/bin/sh", "-c", rank, BUILT / "ring"]
    # Each device has two ranks, and each of those gets three messages of 1 MiB.
    with receiving(2 * 3 * MIB // MTU, CLIENT, SERVER):
        output = run(words, UCX_TLS=transport, **env)
        expect(output.count("ring: sent") == 4, "a rank did not finish", output)
        prove(output, transport, [CLIENT, SERVER] * 2)


def sample(page: str) -> list[str]:
    """The commands of the page's one block for an adapter."""
    [block] = (it for it in blocks(page) if it.language == "sh" and "mlx5_0:1" in it.text)
    return block.commands()


def typed(port: str, *commands: str) -> Words:
    """A shell that runs them with this port for the adapter's."""
    script = "\n".join(commands).replace("mlx5_0:1", port).replace(" HOST ", " 127.0.0.1 ")
    return ["/bin/bash", "-ec", f"PATH={PLAIT.parent}:/usr/bin\n{script}"]


def first_steps() -> None:
    with receiving(1, SERVER):
        text = run(typed(SERVER, *sample("docs/rdma.md")))
    expect(bool(re.search(r"ok +rc ", text)), "the doctor did not pass rc", text)


def two_hosts() -> None:
    setting, *commands = sample("docs/performance.md")
    for serve, measure in zip(commands[::2], commands[1::2], strict=True):
        # Debian's UCX times out in its wire-up on Soft-RoCE, so the pair without plait takes TCP.
        on_rdma = serve.startswith("plait")
        chosen = setting if on_rdma else "export UCX_TLS=tcp UCX_NET_DEVICES=lo"
        ports = [CLIENT, SERVER] if on_rdma else []
        with started(typed(SERVER, chosen, serve), {}) as server, receiving(4, *ports):
            server.await_port(13337)
            run(typed(CLIENT, chosen, f"{measure} -n 4 -w 1"))
            server.finish()


# Open MPI then takes UCP only if the context lists such a resource.
CHOOSY = {"OMPI_MCA_opal_common_ucx_tls": "rc_verbs", "OMPI_MCA_opal_common_ucx_devices": "rxe*"}

CASES: dict[str, Callable[[], None]] = {
    "info": info,
    "perf overview": overview,
    "perf alone [rc]": partial(perf_alone, "rc"),
    "perf alone [ud]": partial(perf_alone, "ud"),
    "perf to a server [rc]": partial(perf_to_server, "rc"),
    "perf to a server [ud]": partial(perf_to_server, "ud"),
    "perftest tag_lat": partial(perftest, "tag_lat", 8, 200),
    "perftest tag_bw": partial(perftest, "tag_bw", MIB, 8),
    "perftest ucp_put_bw": partial(perftest, "ucp_put_bw", MIB, 8),
    "perftest ucp_get": partial(perftest, "ucp_get", MIB, 8),
    "perftest ucp_fadd": partial(perftest, "ucp_fadd", 8, 200),
    "perftest ucp_am_lat": partial(perftest, "ucp_am_lat", 8, 200),
    "mpi ring [rc]": partial(ring, "rc", **CHOOSY),
    "mpi ring [ud]": partial(ring, "ud"),
    "manual: first steps": first_steps,
    "manual: two hosts": two_hosts,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--compile", action="store_true", help="build the MPI program, and stop")
    args = parser.parse_args()
    if args.compile:
        harness.compile_c("ring", "mpicc.openmpi", HERE / "ring.c")
        return 0
    if not (Path("/sys/class/infiniband/rxe3").exists() and (BUILT / "ring").exists()):
        parser.error("run it with --compile first, and then under tests/tools/rdma-vm")
    names, failed = [name for name in CASES if re.search(args.filter, name)], 0
    for name in names:
        start, verdict, remark = time.monotonic(), "ok", ""
        try:
            CASES[name]()
        except Failure as failure:
            verdict, remark = "FAIL", str(failure).replace("\n", "\n      ")
            failed += 1
        print(f"{verdict:5} {name} ({time.monotonic() - start:.1f} s) {remark}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return int(bool(failed or not names))


if __name__ == "__main__":
    sys.exit(main())
