#!/usr/bin/env python3
"""Run UCX's own ucx_perftest on UCX and on plait's libucp, and print the speed-ups.

Every row is run in turn on UCX's defaults, on UCX tuned for that row (where tuning helps), and on
plait's defaults. A speed-up is the median over the rounds of UCX's time per operation divided by
plait's. Exits with 1 if a row falls short of its target. Keep both cores idle while it runs.
"""

import statistics
import sys
from pathlib import Path

from perftest import KIB, MIB, Row, RunFailed, arguments, chosen, enter_loopback, microseconds

TUNED_TARGET = 0.95  # level, within noise: tuned UCX is near the hardware's limit on some rows

TWO_COPY = {"UCX_TLS": "posix,self", "UCX_RNDV_THRESH": "inf"}
BIG_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
PUT_RENDEZVOUS = BIG_SEGMENTS | {"UCX_RNDV_SCHEME": "put_zcopy"}

ROWS = [
    Row("shm", "tag_lat", 8, 1_000_000, 1.0),
    Row("shm", "tag_lat", 8, 500_000, 1.0, flags="-M multi"),
    Row("shm", "tag_lat", 256, 500_000, 1.15),
    Row("shm", "tag_lat", 8 * KIB, 50_000, 2.5, TWO_COPY),
    Row("shm", "tag_lat", MIB, 1_500, 1.7, TWO_COPY),
    Row("shm", "tag_bw", 8, 6_000_000, 1.5),
    Row("shm", "tag_bw", 8 * KIB, 150_000, 5.0, TWO_COPY),
    Row("shm", "tag_bw", 64 * KIB, 40_000, 2.0, TWO_COPY),
    Row("shm", "tag_bw", MIB, 3_000, 1.8, TWO_COPY),
    Row("shm", "tag_bw", 64 * MIB, 40, 1.5, TWO_COPY),
    Row("shm", "ucp_am_lat", 8, 1_000_000, 1.0),
    Row("shm", "ucp_am_bw", 8, 6_000_000, 1.5),
    Row("shm", "stream_lat", 8, 1_000_000, 1.1),
    Row("shm", "stream_bw", MIB, 3_000, 1.1),
    Row("shm", "ucp_put_lat", 8, 1_000_000, 0.95),
    Row("shm", "ucp_put_bw", MIB, 4_000, 0.95),
    Row("shm", "ucp_get", MIB, 4_000, 0.95),
    Row("shm", "ucp_fadd", 8, 4_000_000, 1.5),
    Row("tcp", "tag_lat", 8, 20_000, 1.05),
    Row("tcp", "tag_lat", MIB, 300, 2.0, PUT_RENDEZVOUS),
    Row("tcp", "tag_bw", 8, 100_000, 8.0),
    Row("tcp", "tag_bw", 8 * KIB, 30_000, 4.0, BIG_SEGMENTS),
    Row("tcp", "tag_bw", MIB, 800, 2.5, PUT_RENDEZVOUS),
    Row("tcp", "ucp_am_bw", 8, 100_000, 8.0),
    Row("tcp", "ucp_get", MIB, 600, 2.0, BIG_SEGMENTS),
]


def judge(perftest: Path, library: Path, row: Row, rounds: int) -> bool:
    sides = {"ucx": {}, "ours": {"LD_PRELOAD": str(library)}}
    if row.tuning:
        sides["tuned"] = row.tuning
    try:
        runs = [
            {side: microseconds([str(perftest)], row, env) for side, env in sides.items()}
            for _ in range(rounds)
        ]
    except RunFailed as error:
        print(f"{row.name:24} failed: {error}", flush=True)
        return False
    took = {side: statistics.median(run[side] for run in runs) for side in sides}
    gain = {side: statistics.median(run[side] / run["ours"] for run in runs) for side in sides}
    met = gain["ucx"] >= row.target and gain.get("tuned", TUNED_TARGET) >= TUNED_TARGET
    tuned = f"{took['tuned']:10.3f}{gain['tuned']:8.2f}x" if row.tuning else " " * 19
    print(
        f"{row.name:24}{took['ours']:10.3f}{took['ucx']:10.3f}{gain['ucx']:8.2f}x"
        f"{row.target:7.2f}x{tuned}{'' if met else '  short'}",
        flush=True,
    )
    return met


def main() -> int:
    args = arguments(__doc__, "libucp.so", rounds=9)
    rows = chosen(ROWS, args.only)
    perftest = enter_loopback() / "bin/ucx_perftest"
    print(
        f"{'us per operation':24}{'plait':>10}{'UCX':>10}{'gain':>9}{'target':>8}"
        f"{'tuned':>10}{'gain':>9}"
    )
    met = sum(judge(perftest, args.subject.resolve(), row, args.rounds) for row in rows)
    print(f"{met} of {len(rows)} rows meet their target")
    return int(met < len(rows))


if __name__ == "__main__":
    sys.exit(main())
