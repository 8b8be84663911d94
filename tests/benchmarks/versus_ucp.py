#!/usr/bin/env python3
"""Run UCX's own ucx_perftest on UCX and on plait's libucp, and print the speed-ups.

Every row is run in turn on UCX's defaults, on UCX tuned for that row (where tuning helps), and on
plait's defaults. Exits with 1 if a row falls short of its target. Keep both cores idle.
"""

import sys

from perftest import KIB, MIB, Row, arguments, chosen, compare, enter_loopback, microseconds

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


def main() -> int:
    args = arguments(__doc__, "libucp.so", rounds=9)
    rows = chosen(ROWS, args.only)
    perftest = [str(enter_loopback() / "bin/ucx_perftest")]
    preload = {"LD_PRELOAD": str(args.subject.resolve())}

    def time(row: Row, on_plait: bool, settings: dict[str, str]) -> float:
        return microseconds(perftest, row, preload if on_plait else settings)

    return compare(rows, args.rounds, time)


if __name__ == "__main__":
    sys.exit(main())
