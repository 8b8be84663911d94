#!/usr/bin/env python3
"""Run `plait perf` beside UCX's ucx_perftest, both on their defaults, and print the speed-ups.

Both get the same flags, cores and window, in a network namespace that has only loopback.
A speed-up is the median over the rounds of UCX's time per message divided by plait's.
Exits with 1 if a row falls short of its target. Keep both cores idle while it runs.
"""

import argparse
import itertools
import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / "tools"
KIB, MIB = 1 << 10, 1 << 20
PORTS = itertools.count(21000)
WINDOW = 32  # ucx_perftest's default


@dataclass(frozen=True)
class Row:
    transport: str
    test: str
    size: int
    iterations: int
    target: float

    @property
    def name(self) -> str:
        return f"{self.transport} {self.test} {self.size}"


ROWS = [
    Row("shm", "tag_lat", 8, 1_000_000, 1.0),
    Row("shm", "tag_bw", 8, 6_000_000, 1.5),
    Row("shm", "tag_bw", 8 * KIB, 150_000, 5.0),
    Row("shm", "tag_bw", MIB, 3_000, 1.8),
    Row("tcp", "tag_lat", 8, 20_000, 1.05),
    Row("tcp", "tag_bw", 8, 100_000, 8.0),
    Row("tcp", "tag_bw", MIB, 800, 2.5),
    Row("shm", "ucp_put_lat", 8, 1_000_000, 0.95),
    Row("shm", "ucp_put_bw", 8, 10_000_000, 0.95),
    Row("shm", "ucp_put_bw", MIB, 4_000, 0.95),
    Row("shm", "ucp_get", MIB, 4_000, 0.95),
    Row("shm", "ucp_fadd", 8, 4_000_000, 1.5),
    Row("tcp", "ucp_get", MIB, 600, 2.0),
]


class RunFailed(Exception):
    pass


def loopback_bytes() -> int:
    return int(re.findall(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


def is_listening(port: int) -> bool:
    return any(f":{port:04X} " in table.read_text() for table in Path("/proc/net").glob("tcp*"))


def microseconds(program: list[str], row: Row) -> float:
    """One run's time per message, after checking that the named transport carried it."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "PLAIT_"))}
    env["UCX_TLS"] = "tcp" if row.transport == "tcp" else "sm,self"  # plait reads it too
    server_cpu, client_cpu = sorted(os.sched_getaffinity(0))[:2]
    port = next(PORTS)
    common = [*program, "-p", str(port)]
    test = f"127.0.0.1 -c {client_cpu} -f -v -t {row.test} -s {row.size} -n {row.iterations}"
    test += f" -w {row.iterations // 10}" + (f" -O {WINDOW}" if row.test.endswith("bw") else "")
    before = loopback_bytes()
    server = subprocess.Popen(
        [*common, "-c", str(server_cpu)],
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        give_up = time.monotonic() + 10
        while not is_listening(port) and server.poll() is None and time.monotonic() < give_up:
            time.sleep(0.005)
        client = subprocess.run(
            common + test.split(), env=env, capture_output=True, text=True, timeout=60, check=False
        )
        server.wait(5)
    except subprocess.TimeoutExpired:
        raise RunFailed(f"{program[0]} timed out") from None
    finally:
        server.kill()
        server.wait()
    if client.returncode or server.returncode:
        said = (client.stdout + client.stderr).strip()[-160:].replace("\n", " ")
        raise RunFailed(f"{program[0]} exited with {client.returncode}/{server.returncode}: {said}")
    if (loopback_bytes() - before >= row.size * row.iterations) != (row.transport == "tcp"):
        raise RunFailed(f"the data of {program[0]} did not travel by {row.transport}")
    # From the rate column: the latency column rounds to whole nanoseconds.
    return 1e6 / float(client.stdout.strip().splitlines()[-1].split(",")[-1])


def judge(ucx: list[str], ours: list[str], row: Row, rounds: int) -> bool:
    try:
        runs = [(microseconds(ours, row), microseconds(ucx, row)) for _ in range(rounds)]
    except RunFailed as error:
        print(f"{row.name:24} failed: {error}", flush=True)
        return False
    our_time, ucx_time = (statistics.median(side) for side in zip(*runs, strict=True))
    gains = sorted(theirs / mine for mine, theirs in runs)
    gain = statistics.median(gains)
    print(
        f"{row.name:24}{our_time:10.4f}{ucx_time:10.4f}{gain:8.2f}x{row.target:7.2f}x"
        f"{gains[0]:9.2f} to {gains[-1]:.2f}{'' if gain >= row.target else '  short'}",
        flush=True,
    )
    return gain >= row.target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plait", type=Path, help="path of the plait command, built for release")
    parser.add_argument("--only", default="", help="regular expression on row names")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    rows = [row for row in ROWS if re.search(args.only, row.name)]
    if not args.plait.is_file() or not rows:
        parser.error("no row matches" if args.plait.is_file() else f"no file {args.plait}")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the comparison needs two processors")
    if "VERSUS_PREFIX" not in os.environ:
        prefix = subprocess.check_output([TOOLS / "ucx-env"], text=True)
        os.environ["VERSUS_PREFIX"] = prefix.strip()
        os.execv(TOOLS / "loopback-only", ["loopback-only", sys.executable, *sys.argv])

    ucx = [os.environ["VERSUS_PREFIX"] + "/bin/ucx_perftest"]
    ours = [str(args.plait.resolve()), "perf"]
    print(f"{'us per message':24}{'plait':>10}{'UCX':>10}{'gain':>9}{'target':>8}{'range':>17}")
    met = sum(judge(ucx, ours, row, args.rounds) for row in rows)
    print(f"{met} of {len(rows)} rows meet their target")
    return int(met < len(rows))


if __name__ == "__main__":
    sys.exit(main())
