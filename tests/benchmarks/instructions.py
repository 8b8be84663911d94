#!/usr/bin/env python3
"""Count the user-space instructions of an 8-byte message over RDMA, on plait, UCX and bare verbs.

Run it with --compile on the host first, and then under tests/tools/rdma-vm. Exits with 1 unless
plait is below UCX's rc_verbs in both the send and the receive.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parents[1] / "target")).resolve()
BUILT = TARGET / "instructions"
# Enough for several rounds of signalling, reposting and credits.
MESSAGES = 512
CALLGRIND = (
    "valgrind -q --tool=callgrind --instr-atstart=no --collect-atstart=no --fair-sched=yes".split()
)
UCX = "UCX rc_verbs"


@dataclass(frozen=True)
class Cost:
    """Instructions for each message."""

    send_call: float
    completions: float
    post: float
    delivery: float

    @property
    def send(self) -> float:
        return self.send_call + self.completions

    @property
    def receive(self) -> float:
        return self.post + self.delivery


def compile_programs() -> None:
    prefix = subprocess.check_output([HERE.parent / "tools/ucx-env"], text=True).strip()
    BUILT.mkdir(parents=True, exist_ok=True)
    # Every program finds the same libibverbs there.
    (BUILT / "lib").unlink(missing_ok=True)
    (BUILT / "lib").symlink_to(f"{prefix}/lib")
    flags = ["-O2", "-Wall", "-Werror", f"-I{prefix}/include", f"-L{prefix}/lib"]
    flags += [f"-Wl,-rpath-link,{prefix}/lib"]
    for name, library in ("ucp", "-lucp"), ("verbs", "-libverbs"):
        sources = [HERE / f"instructions/{stem}.c" for stem in ("count", name)]
        subprocess.run(["cc", *flags, "-o", BUILT / name, *sources, library], check=True)


def measure(program: str, settings: dict[str, str], profile: bool) -> Cost:
    env = {key: it for key, it in os.environ.items() if not key.startswith(("UCX_", "PLAIT_"))}
    env |= {"LD_LIBRARY_PATH": str(BUILT / "lib"), "UCX_TLS": "rc_v"} | settings
    with tempfile.TemporaryDirectory() as folder:
        words = [*CALLGRIND, f"--callgrind-out-file={folder}/out", "--compress-strings=no"]
        words += [str(BUILT / program), str(MESSAGES)]
        ran = subprocess.run(words, env=env, stdout=subprocess.PIPE, text=True)
        texts = [file.read_text() for file in Path(folder).glob("out.*")]
    output = ran.stdout
    if ran.returncode != 0:
        sys.exit(f"{program} failed with {settings}:\n{output}")
    dumps = {re.findall(r"Client Request: (\w+)", text)[0]: text for text in texts}
    if profile:
        print(program, settings, *(by_function(it, dumps[it]) for it in sorted(dumps)), flush=True)
    if program == "ucp":
        is_plait = any("plait_transport" in it for it in texts)
        if "by rc_verbs/rxe0:1" not in output or is_plait != ("LD_PRELOAD" in settings):
            sys.exit(f"the wrong library or transport ran with {settings}:\n{output}")
    early = int(re.findall(r"early polls: (\d+)", output)[0])
    if early > MESSAGES // 100:
        sys.exit(f"{early} polls came before their message, and would be counted")
    each = {name: int(re.findall(r"totals: (\d+)", it)[0]) / MESSAGES for name, it in dumps.items()}
    toggles = each["toggles"]
    return Cost(
        each["send"] - toggles,
        each["tend"] - each["idle"],
        each["post"] - toggles,
        each["deliver"] - toggles,
    )


def by_function(part: str, dump: str) -> str:
    """Each function's own instructions. The line after a call is that of its callees."""
    own: dict[str, float] = {}
    function = previous = ""
    for line in dump.splitlines():
        if line.startswith("fn="):
            function = line[3:]
        elif re.match(r"[-+*\d]\S* \d", line) and not previous.startswith("calls="):
            own[function] = own.get(function, 0) + int(line.split()[1]) / MESSAGES
        previous = line
    lines = [
        f"\n{own[it]:9.1f}  {it}" for it in sorted(own, key=lambda it: -own[it]) if own[it] > 1
    ]
    return f"\n  {part}{''.join(lines)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="build the C programs, and stop")
    parser.add_argument("--library", type=Path, default=TARGET / "release/libucp.so")
    parser.add_argument("--profile", action="store_true", help="list the costs of functions too")
    args = parser.parse_args()
    if args.compile:
        compile_programs()
        return 0
    if not (Path("/sys/class/infiniband/rxe1").exists() and (BUILT / "ucp").exists()):
        parser.error("run it with --compile first, and then under tests/tools/rdma-vm")
    preload = {"LD_PRELOAD": str(args.library.resolve(strict=True))}
    preload |= {"PLAIT_HANDSHAKE_TIMEOUT": "60s", "PLAIT_LOG_LEVEL": "warn"}
    ours = {f"plait, {it}": preload | {"PLAIT_RDMA_POSTING": it} for it in ("classic", "extended")}
    runs = {UCX: ("ucp", dict[str, str]())} | {name: ("ucp", it) for name, it in ours.items()}
    runs["bare verbs"] = ("verbs", {})
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda run: measure(run[0], run[1], args.profile), runs.values())
        costs = dict(zip(runs, results, strict=True))

    print("| library | send call | completions | send | post | delivery | receive |")
    print("| --- |" + " ---: |" * 6)
    for name, it in costs.items():
        cells = it.send_call, it.completions, it.send, it.post, it.delivery, it.receive
        print(f"| {name} |", " | ".join(f"{cell:.0f}" for cell in cells), "|")
    short = [
        f"{name}: the {part} is not below UCX's"
        for name in ours
        for part in ("send", "receive")
        if getattr(costs[name], part) >= getattr(costs[UCX], part)
    ]
    print(*short, sep="\n")
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
