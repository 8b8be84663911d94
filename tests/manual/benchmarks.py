"""Runs the commands of the performance pages as they stand there. `tests/run bench` prepares it."""

import subprocess
import sys

from census import suite_of
from pages import PAGES, ROOT, blocks


def main() -> int:
    ours = (block for page in PAGES for block in blocks(page) if suite_of(block) == "bench")
    failed = []
    for command in (command for block in ours for command in block.commands()):
        print(f"-- {command}", flush=True)
        # A row that is short of its target fails its command, and the others still count.
        if subprocess.run(["bash", "-c", command], cwd=ROOT).returncode:
            failed.append(command)
    for command in failed:
        print(f"failed, or short of a target: {command}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
