# shellcheck shell=bash
# Opens the script of each block, which has a folder and namespaces of its own.
set -euo pipefail

# Every host is this one, and it has no RDMA device.
hostname here
echo "127.0.0.1 localhost here node1 node2" >hosts
mount --bind hosts /etc/hosts
[[ ! -d /sys/class/infiniband_verbs ]] || mount -t tmpfs none /sys/class/infiniband_verbs

export HOME=$PWD TMPDIR=$PWD
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_MCA_plm_rsh_agent=$ROOT/tests/ucp/fake-ssh
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_if_base_do_not_resolve=1

ln -s "$ROOT"/tests/manual/stage/{program,server} .
mkdir target
ln -s "$CARGO_TARGET_DIR/debug" target/release

# await COMMAND...: repeats it until it succeeds. The job that was started last must live meanwhile.
await() {
    until "$@"; do
        kill -0 $!
        sleep 0.05
    done
}

listening() {
    ss -Hltn sport = "$1" | grep . >/dev/null
}

# serve PORT COMMAND...
serve() {
    "${@:2}" >>server.log 2>&1 &
    await listening "$1"
}

waits_for_a_peer() {
    plait inspect "$1" 2>&1 | tr -d '\n' | grep 'tagged receive.*over shm' >/dev/null
}

# Starts $first and $second, unless they run: two ranks that wait for a third.
stuck() {
    [[ -z ${first-} ]] || return 0
    local group=(env PLAIT_RANKS=3 PLAIT_RENDEZVOUS=127.0.0.1:29501)
    "${group[@]}" PLAIT_RANK=0 all_reduce &
    # shellcheck disable=SC2034 # for the commands that follow
    second=$!
    "${group[@]}" PLAIT_RANK=1 all_reduce &
    first=$!
    await waits_for_a_peer "$first"
}

simulate_gpus() {
    LD_LIBRARY_PATH=$("$ROOT/tests/gpu/simulate")
    export LD_LIBRARY_PATH
}
