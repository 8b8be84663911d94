#!/usr/bin/env python3
"""Run `plait perf` beside UCX's ucx_perftest, both on their defaults, and print the speed-ups.

Both get the same flags, cores and window, in a network namespace that has only loopback.
Exits with 1 if a row falls short of its target. Keep both cores idle while it runs.
"""

import sys

from perftest import KIB, MIB, Row, arguments, chosen, compare, enter_loopback, microseconds

WINDOW = 32  # ucx_perftest's default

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


def main() -> int:
    args = arguments(__doc__, "the plait command", rounds=15)
    rows = chosen(ROWS, args.only)
    ucx = [str(enter_loopback() / "bin/ucx_perftest")]
    ours = [str(args.subject.resolve()), "perf"]

    def time(row: Row, on_plait: bool, settings: dict[str, str]) -> float:
        window = f"-O {WINDOW}" if row.test.endswith("bw") else ""
        return microseconds(ours if on_plait else ucx, row, settings, window)

    return compare(rows, args.rounds, time)


if __name__ == "__main__":
    sys.exit(main())
