#!/usr/bin/env python3
"""Run an Open MPI ping-pong with heap buffers on UCX and on plait's libucp, and compare them.

Times are one way. The rows have no targets. Keep both cores idle while it runs.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from perftest import (
    KIB,
    MIB,
    Row,
    RunFailed,
    arguments,
    chosen,
    compare,
    enter_loopback,
    environment,
)

ROWS = [
    Row("shm", "ping_pong", 8, 500_000),
    Row("shm", "ping_pong", 8 * KIB, 50_000),
    Row("shm", "ping_pong", MIB, 1_500),
    Row("tcp", "ping_pong", 8, 20_000),
    Row("tcp", "ping_pong", 8 * KIB, 10_000),
    Row("tcp", "ping_pong", MIB, 300),
]
ON_UCX = (
    "-n 2 --allow-run-as-root --map-by hwthread --bind-to hwthread --mca pml ucx --mca btl self"
    " --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"
)


def microseconds(prefix: Path, program: Path, row: Row, library: Path | None) -> float:
    """One run's time, after checking which library carried it."""
    preload = ["-x", f"LD_PRELOAD={library}", "-x", "PLAIT_LOG_LEVEL=info"] if library else []
    command = [str(prefix / "bin/mpirun"), *ON_UCX.split(), *preload, str(program)]
    command += [str(row.size), str(row.iterations)]
    env = environment(row.transport)
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)
    if run.returncode or (f"by {row.transport}" in run.stderr) != bool(library):
        raise RunFailed(f"mpirun failed, or took another library or transport: {run.stderr}")
    return float(run.stdout)


def main() -> int:
    args = arguments(__doc__, "libucp.so", rounds=9)
    rows, prefix = chosen(ROWS, args.only), enter_loopback()
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder) / "ping_pong", Path(__file__).with_name("ping_pong.c")
        flags = f"-O2 -Wall -Werror -I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -lmpi"
        subprocess.run(["cc", source, "-o", program, *flags.split()], check=True)

        def time(row: Row, on_plait: bool, _settings: dict[str, str]) -> float:
            return microseconds(prefix, program, row, args.subject.resolve() if on_plait else None)

        return compare(rows, args.rounds, time)


if __name__ == "__main__":
    sys.exit(main())
