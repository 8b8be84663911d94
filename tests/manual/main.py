"""Runs each block of commands as one script, several at a time, and makes the other checks."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from census import commands_run_here, settings_file, untested_blocks
from pages import PAGES, ROOT, Block, blocks, broken_links, misquoted_messages
from rules import Rule, as_run, rule_for

STAGE = ROOT / "tests/manual/stage"
PATIENCE_S = 120
AT_ONCE = 6
# When the script ends, so do its processes and its mounts.
CONFINED = [
    str(ROOT / "tests/tools/loopback-only"),
    *"unshare --uts --pid --fork --kill-child --mount-proc".split(),
]

# It yields what is wrong.
Check = Callable[[], Iterator[str]]


def step(number: int, command: str, rule: Rule) -> list[str]:
    """The lines of script for one command, whose output goes to a file of that number."""
    run = f"{{ {as_run(command, rule)}; }} >{number}.out 2>&1"
    if rule.serves:
        lines = [f"{run} &", f"await {rule.serves}"]
    else:
        lines = [f"status=0; {run} || status=$?", f"((status == {rule.status}))"]
    return [rule.before, *lines, rule.after, f"touch {number}.done"]


def environment(scratch: Path) -> dict[str, str]:
    theirs = re.compile("PLAIT_|UCX_|OMPI_|PMI|SLURM_|MASTER_|(RANK|WORLD_SIZE)$")
    env = {name: value for name, value in os.environ.items() if not theirs.match(name)}
    folders = [scratch / "bin", STAGE, Path(sys.executable).parent, env["PATH"], "/usr/sbin:/sbin"]
    return env | {"ROOT": str(ROOT), "PATH": ":".join(map(str, folders))}


def tail(file: Path) -> str:
    return file.read_text(errors="replace")[-3000:] if file.exists() else ""


def run_block(scratch: Path, block: Block) -> Iterator[str]:
    steps: list[tuple[str, Rule]] = []
    script = [f"source '{STAGE}/prelude.sh'"]
    for command in commands_run_here(block):
        if not (rule := rule_for(block.page, command)):
            yield f"add a rule to rules.py for: {command}"
            return
        script += step(len(steps), command, rule)
        steps.append((command, rule))

    folder = Path(tempfile.mkdtemp(dir=scratch))
    if settings := settings_file(block.page):
        (folder / "plait.toml").write_text(settings.text)
    with open(folder / "script.log", "w") as log:
        try:
            subprocess.run(
                [*CONFINED, "bash", "-c", "\n".join(script)],
                cwd=folder,
                env=environment(scratch),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=PATIENCE_S,
            )
        except subprocess.TimeoutExpired:
            yield f"it ran past {PATIENCE_S} s"

    for number, (command, rule) in enumerate(steps):
        output = folder / f"{number}.out"
        if not (folder / f"{number}.done").exists():
            logs = "".join(map(tail, [output, folder / "server.log", folder / "script.log"]))
            yield f"{as_run(command, rule)}: it went wrong, or its stage did\n{logs}"
            return
        if not re.search(rule.prints, output.read_text(errors="replace")):
            yield f"{as_run(command, rule)}: it did not print {rule.prints}\n{tail(output)}"


def passes(name: str, check: Check) -> bool:
    start = time.monotonic()
    faults = list(check())
    verdict = f"{'FAIL' if faults else 'ok':5} {name} ({time.monotonic() - start:.1f} s)"
    print("\n".join([verdict, *faults]).replace("\n", "\n      ") + "\n", end="", flush=True)
    return not faults


def main(scratch: str, pattern: str) -> int:
    checks: dict[str, Check] = {
        "census": untested_blocks,
        "links": broken_links,
        "messages": misquoted_messages,
    }
    for page in PAGES:
        for block in filter(commands_run_here, blocks(page)):
            checks[block.place] = partial(run_block, Path(scratch), block)
    names = [name for name in checks if re.search(pattern, name)]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        passed = sum(pool.map(lambda name: passes(name, checks[name]), names))
    print(f"{passed} passed, {len(names) - passed} failed")
    return int(passed < len(names) or not names)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
