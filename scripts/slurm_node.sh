#!/usr/bin/env bash
# A one-node Slurm on the loopback address, to try hydra/launcher=submitit_slurm. Needs slurm-wlm and munge.
#
#   scripts/slurm_node.sh start DIR    then: export SLURM_CONF=DIR/slurm.conf
#   scripts/slurm_node.sh stop DIR
#
# Its key, socket, state and logs all stay in DIR, and it runs as the user who starts it.
set -euo pipefail
[[ $# -eq 2 && $1 =~ ^(start|stop)$ ]] || { echo "usage: $0 start|stop DIR" >&2; exit 2; }
dir=$(realpath -m "$2")
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin

stop_node() {
    for daemon in slurmd slurmctld munged; do
        [[ -f $dir/$daemon.pid ]] || continue
        pid=$(<"$dir/$daemon.pid")
        [[ $(ps -o comm= -p "$pid") == "$daemon" ]] && kill "$pid" && timeout 20 tail --pid="$pid" -f /dev/null
        rm -f "$dir/$daemon.pid"
    done
}

start_node() {
    # Slurm listens on the address of the host's name, so that must be the loopback's.
    host=$(hostname -s)
    address=$(getent ahostsv4 "$(hostname)" | awk '{ print $1; exit }')
    [[ $address == 127.* ]] || { echo "$host is at '$address'; map it to 127.0.0.1 in /etc/hosts" >&2; exit 1; }
    mkdir -p "$dir/state" "$dir/spool"
    [[ -f $dir/munge.key ]] || mungekey --create --keyfile "$dir/munge.key"
    cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$host($address)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$host NodeAddr=$address CPUs=$(nproc)
PartitionName=local Nodes=ALL Default=YES
CONF
    munged --force --key-file "$dir/munge.key" --socket "$dir/munge.socket" --pid-file "$dir/munged.pid" \
        --log-file "$dir/munged.log" --seed-file "$dir/munge.seed" --origin "$address"
    slurmctld
    slurmd
    for _ in {1..30}; do
        [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]] && { echo "export SLURM_CONF=$SLURM_CONF"; return; }
        sleep 1
    done
    stop_node
    echo "the node did not start; see the logs in $dir" >&2
    exit 1
}

"$1_node"
