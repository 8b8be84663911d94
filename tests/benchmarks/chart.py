#!/usr/bin/env python3
"""Draw the README's chart from the ucx_perftest table of docs/performance.md."""

import argparse
import math
import re
import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
SECTION = "## UCX's benchmark on both libraries"
TESTS = {
    "tag_lat": "tagged latency",
    "tag_bw": "tagged stream",
    "ucp_am_lat": "active latency",
    "ucp_am_bw": "active stream",
    "stream_lat": "byte-stream latency",
    "stream_bw": "byte stream",
    "ucp_put_lat": "put latency",
    "ucp_put_bw": "put stream",
    "ucp_get": "get",
    "ucp_fadd": "fetch-and-add",
}
TRANSPORTS = {"shm": ("Shared memory", "#2a6fb0"), "tcp": ("TCP on loopback", "#c2632a")}
# In pixels: the whole width, the place of 1x, the length of a doubling, and a row's height.
WIDTH, LEVEL, DOUBLING, PITCH = 720, 270, 88, 18


def results() -> list[tuple[str, str, float]]:
    """Each row's transport, label and speed-up."""
    table = (DOCS / "performance.md").read_text().partition(SECTION)[2].partition("\n## ")[0]
    pattern = r"^\| (shm|tcp) (\w+) (\d+)( -M multi)? *\|[^|]*\|[^|]*\| *\**([\d.]+)x"
    rows = []
    for transport, test, size, multi, gain in re.findall(pattern, table, re.MULTILINE):
        power = (int(size).bit_length() - 1) // 10
        amount = f"{int(size) >> 10 * power} {['B', 'KiB', 'MiB'][power]}"
        label = f"{TESTS[test]}{', thread-safe' if multi else ''}, {amount}"
        rows.append((transport, label, float(gain)))
    return rows or sys.exit(f"docs/performance.md has no table under '{SECTION}'")


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def draw(rows: list[tuple[str, str, float]]) -> str:
    shapes, y = [], 40
    for transport, (title, colour) in TRANSPORTS.items():
        y += PITCH + 6
        shapes.append(text(12, y, title, f'font-weight="bold" fill="{colour}"'))
        for _, label, gain in (row for row in rows if row[0] == transport):
            y += PITCH
            end = LEVEL + DOUBLING * math.log2(gain)
            bar = f'x="{min(end, LEVEL):.0f}" y="{y - 11}" width="{abs(end - LEVEL):.0f}"'
            shapes.append(text(24, y, label))
            shapes.append(f'<rect {bar} height="13" fill="{colour}"/>')
            shapes.append(text(max(end, LEVEL) + 5, y, f"{gain:.2f}x"))
    grid = []
    for step, x in enumerate(range(LEVEL, WIDTH - 20, DOUBLING)):
        grid.append(f'<path d="M{x} 54V{y + 8}" stroke="{"#e4e4e4" if step else "#444"}"/>')
        grid.append(text(x, 48, f"{2**step}x" if step else "UCX", 'text-anchor="middle"'))
    title = "Speed-up over UCX 1.22 in ucx_perftest, both on their defaults (log scale)"
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 18}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(12, 22, title, 'font-size="14" font-weight="bold"'),
    ]
    return "\n".join([*head, *grid, *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if the chart is stale")
    chart, file = draw(results()), DOCS / "speed.svg"
    if not parser.parse_args().check:
        file.write_text(chart)
    elif file.read_text() != chart:
        sys.exit("docs/speed.svg is stale: run tests/benchmarks/chart.py")


if __name__ == "__main__":
    main()
