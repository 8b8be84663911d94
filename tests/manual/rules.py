"""What each command of the manual needs, how it is shortened, and what it must do."""

import os
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    command: str  # A pattern. The first rule that is found in a command applies.
    prints: str = ""  # A pattern for its output.
    before: str = ""  # Shell that sets the stage, with the functions of stage/prelude.sh.
    adds: str = ""  # Further arguments, which make it short.
    serves: str = ""  # It stays in the background, and this shell command tells that it is ready.
    after: str = ""  # Shell that must succeed afterwards.
    status: int = 0
    page: str = ""  # It applies only there.


CPUS = sorted(os.sched_getaffinity(0))

# All that is changed in the text of a command, beside a rule's `adds`.
SUBSTITUTIONS = {
    r"--duration 15m": "--duration 1s --servers 2 --clients 2 --max-size 64k",
    r"-n 1000000 -w 100000": "-n 1000 -w 100",
    r"-c 0\b": f"-c {CPUS[0]}",
    r"-c 1\b": f"-c {CPUS[-1]}",
    r"\b(4211|PID)\b": "$first",
    r"\b4212\b": "$second",
    r"/var/lib/node_exporter/": "",
}

FEW = "-n 4 -w 1"
PERF_SERVER = "serve 13337 plait perf --server"
CARRIED = r"plait carried [1-9]\d* sends.* by "
FOUR_RANKS = r"(?s)(rank \d of 4: the sums are 6 and 2.*){4}"

RULES = [
    Rule(r"plait info$", r"Transport shm \(enabled\)"),
    # With no RDMA device, these show only that they are understood, and fail as they should.
    # tests/rdma/programs.py runs those of docs/rdma.md on Soft-RoCE.
    Rule(r"plait perf .*mlx5_0", "RDMA", status=1),
    Rule(r"^export PLAIT_TRANSPORTS=rc .*mlx5_0"),
    Rule(r"plait doctor$", r"BROKEN +rc ", status=1, page="docs/rdma.md"),
    # plait perf
    Rule(r"plait perf$", r"(?s)shm +8 B.*tcp +8 B", adds=FEW),
    Rule(r"plait perf (--server|-p 13337 -c 0)$", "listening on", serves="listening 13337"),
    Rule(r"plait perf 127.0.0.1 .* -v ", r"(?m)^tag_bw,shm,8,.*,[\d.]+$"),
    Rule(r"plait perf node2 .*--json", r'(?s)"tag_lat".*"tag_bw"', adds=FEW),
    Rule(r"plait perf node2 .*cuda", "4 MiB", before=f"simulate_gpus; {PERF_SERVER}", adds=FEW),
    Rule(r"plait perf .*cuda", "4 MiB", before="simulate_gpus", adds=FEW),
    Rule(r"PLAIT_CONFIG=plait.toml plait perf .*-x tcp", "TLS", adds=FEW),
    Rule(r"plait perf -t tag_bw", r"shm +8 B", adds=FEW),
    # plait run, and other launchers
    Rule(r"plait run --report -- mpirun", CARRIED + "shm"),
    Rule(r"plait run -- mpirun", r"(?s)(ring: sent.*){2}"),
    Rule(
        r"plait run --report -- ucx_perftest",
        CARRIED + "shm",
        before="serve 13337 plait run -- ucx_perftest",
        adds=FEW,
    ),
    Rule(r"^PLAIT_TRACE_FILE=", after="sed '$ s/,$/]/' trace.json | python3 -m json.tool"),
    Rule(r"^(plait run -n 4|torchrun|srun|mpirun) ", FOUR_RANKS),
    # plait doctor and soak
    Rule(r"plait doctor$", r"ok +shm +8 B"),
    Rule(r"plait doctor node2:13337$", r"ok +peer +shm", before=PERF_SERVER),
    Rule(r"plait soak .*--json", r'"passed": ?true'),
    Rule(r"plait soak .*--seed 1234", r"(?s)1234.*[Pp]assed"),
    Rule(r"plait soak ", "[Pp]assed"),
    # plait inspect, top and mount
    Rule(r"plait inspect$", r"(?s)(all_reduce.*){2}", before="stuck"),
    Rule(r"plait inspect (4211|PID)$", r"(?s)tagged receive.*over shm", before="stuck"),
    Rule(r"inspect --prometheus", before="stuck", after="grep -q ^plait_worker_asleep plait.prom"),
    Rule(r"plait top$", "all_reduce.* shm ", before="stuck", adds="-i 100ms -n 2"),
    Rule(r"plait top 4211", "all_reduce.* shm ", before="stuck"),
    Rule(r"^mkdir live$"),
    Rule(r"^plait mount live &$", before="stuck", serves="mountpoint -q live"),
    Rule(r"^cat live/.*/operation$", "tagged receive"),
    Rule(r"^grep \. live/.*/transport$", "/transport:shm"),
    Rule(r"^umount live$", after="wait $!"),
    # Settings and security
    Rule(r"^PLAIT_TRANSPORTS=tcp PLAIT_LOG_LEVEL=info ./server$", r"(?s)over tcp.*tag 3: three"),
    Rule(r"^PLAIT_CONFIG=plait.toml ./server$", "tag 3: three"),
    Rule(r"> job.secret", after="[[ $(stat -c %a job.secret) == 600 ]]"),
    Rule(r"^export PLAIT_SECRET_FILE=", after=f"plait perf -t tag_lat -x tcp {FEW} | grep TLS"),
    Rule(r"^openssl req "),
]


def rule_for(page: str, command: str) -> Rule | None:
    rules = (rule for rule in RULES if rule.page in ("", page))
    return next((rule for rule in rules if re.search(rule.command, command)), None)


def as_run(command: str, rule: Rule) -> str:
    for pattern, replacement in SUBSTITUTIONS.items():
        command = re.sub(pattern, replacement, command)
    return f"{command.removesuffix('&')} {rule.adds}".strip()
