#!/bin/bash
# Run a campaign through tick.sh on a one-node SLURM that this script starts, in a network namespace
# of its own, because SLURM binds every interface. It needs root, and Debian's slurm-wlm and munge.
# tick.sh advances every campaign of the database; set HULLWARD_HOME to try it on an empty one.
# usage: try_one_node.sh CAMPAIGN.toml
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
campaign=$(realpath "$1")
if [ -z "${INSIDE:-}" ]; then
    INSIDE=1 exec unshare --net "$0" "$campaign"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo

work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
mkdir state spool
export SLURM_CONF=$work/slurm.conf HULLWARD_CONFIG=$work/hullward.toml
node=$(hostname -s)
cat >slurm.conf <<END
ClusterName=trial
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=$node NodeAddr=127.0.0.1 CPUs=$(nproc) State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES State=UP
END
printf '[queue.dft]\nwalltime = "01:00:00"\n[queue.analysis]\nwalltime = "00:10:00"\n' >hullward.toml

mungekey --create --keyfile munge.key
munged --foreground --force --key-file munge.key --socket "$work/munge.socket" \
    --pid-file "$work/munged.pid" --seed-file "$work/munge.seed" 2>munged.log &
sleep 1
slurmctld -D 2>slurmctld.log &
slurmd -D 2>slurmd.log &
trap 'scancel --me; kill $(jobs -p)' EXIT

name=$(hullward campaign init "$campaign" | sed -n 's/.*campaign run \([A-Za-z0-9_.-]*\).*/\1/p')
while :; do
    standing=$(hullward campaign status "$name")
    [[ $standing == "$name: running"* ]] || break
    "$here/tick.sh" "$work" 2 >>tick.log 2>&1 || { tail tick.log >&2; exit 1; }
    while [ -n "$(squeue --noheader)" ]; do sleep 2; done
done
echo "$standing"
echo "SLURM ran $(grep -c "^Ran" launches/*/*/*.out | grep -c ':1$') workers. Logs are in $work"
