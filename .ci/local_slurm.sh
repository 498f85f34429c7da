#!/usr/bin/env bash
# A throw-away Slurm on loopback with Perlmutter's accounts, QOS and node features, for tests.
#
#   .ci/local_slurm.sh start DIR && . DIR/env
#   .ci/local_slurm.sh stop DIR
#
# Run it as root, with Debian's slurmctld, slurmd, slurmdbd, slurm-client, munge and
# mariadb-server installed. All state lives in DIR; nothing under /etc is read or written.
#
#   PORT=16817    the first of seven consecutive ports
#   KILL_WAIT=30  seconds between a job's SIGTERM and its SIGKILL
#   GRACE=10      seconds that a preempted job is given
set -euo pipefail

PATH=$PATH:/usr/sbin
PORT=${PORT:-16817}
KILL_WAIT=${KILL_WAIT:-30}
GRACE=${GRACE:-10}
NODES=(gpu1 cpu1 wide1 wide2 wide3)
CLIENTS=(sacct sacctmgr salloc sbatch scancel scontrol sinfo squeue srun sshare)

fail() {
    echo "local_slurm.sh: $*" >&2
    exit 2
}

# await WHAT COMMAND...: the limit is generous because test machines are loaded.
await() {
    local what=$1 deadline=$((SECONDS + 120))
    shift
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)); then
            echo "local_slurm.sh: gave up waiting for $what; see $dir/log" >&2
            return 1
        fi
        sleep 0.1
    done
}

launch() {
    local name=$1
    shift
    setsid "$@" </dev/null >>"$dir/log/$name.out" 2>&1 &
    echo $! >"$dir/pid/$name"
}

# A process id can be reused, so a daemon is known by its environment as well.
running() { [[ -f $dir/pid/$1 ]] && grep -qszxF "SLURM_CONF=$SLURM_CONF" "/proc/$(<"$dir/pid/$1")/environ"; }
ended() { ! running "$1"; }
no_jobs() { [[ -z $(squeue -h -o %i) ]]; }
nodes_idle() { (($(sinfo -h -N -t idle -o %N | sort -u | wc -l) == ${#NODES[@]})); }

check_machine() {
    ((EUID == 0)) || fail "run this as root"
    [[ $dir =~ ^[[:alnum:]/._-]+$ ]] || fail "slurm.conf cannot name $dir; choose a plainer path"
    [[ ! -e $dir ]] || fail "$dir exists; stop the Slurm in it and remove it, or choose another"
    local program port
    for program in munged mariadbd slurmdbd slurmctld slurmd "${CLIENTS[@]}"; do
        command -v "$program" >/dev/null || fail "no $program; the top of this script lists the packages"
    done
    # NoInAddrAny binds the daemons to the host name's address, which keeps them off the network
    # only if that is loopback.
    [[ $(getent ahostsv4 "$(hostname)" | awk 'NR == 1 {print $1}') == 127.0.0.1 ]] ||
        fail "$(hostname) does not resolve to 127.0.0.1; add that to /etc/hosts"
    for port in $(seq "$PORT" $((PORT + 6))); do
        if grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$port") [0-9A-F:]+ 0A " /proc/net/tcp{,6}; then
            fail "port $port is in use; set PORT to the first of seven free ports"
        fi
    done
}

write_config() {
    local host gpu
    host=$(hostname -s)
    # Copies of /dev/null stand in for GPUs.
    for gpu in 0 1 2 3; do mknod "$dir/dev/gpu$gpu" c 1 3; done
    echo "NodeName=gpu1,wide[1-3] Name=gpu File=$dir/dev/gpu[0-3]" >"$dir/gres.conf"
    cat >"$SLURM_CONF" <<CONF
ClusterName=perlmutter
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$PORT
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd-%n.pid
SlurmctldLogFile=$dir/log/slurmctld.log
SlurmdLogFile=$dir/log/slurmd-%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
DefMemPerCPU=1700
ReturnToService=2
KillWait=$KILL_WAIT
GresTypes=gpu
Licenses=scratch:100000,cfs:100000
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((PORT + 3))
AccountingStoragePass=$dir/munge.sock
AccountingStorageEnforce=associations,qos,limits
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
PriorityType=priority/multifactor
PriorityWeightQOS=1000
PreemptType=preempt/qos
PreemptMode=REQUEUE
JobRequeue=0
NodeName=gpu1 NodeHostname=$host NodeAddr=127.0.0.1 Port=$((PORT + 1)) Sockets=1 CoresPerSocket=64 ThreadsPerCore=2 RealMemory=229000 Gres=gpu:4 Features=gpu,a100,hbm40g
NodeName=cpu1 NodeHostname=$host NodeAddr=127.0.0.1 Port=$((PORT + 2)) Sockets=2 CoresPerSocket=64 ThreadsPerCore=2 RealMemory=487000 Features=cpu,milan
# For jobs of several nodes, and tests that run beside the others.
# They lack the feature "gpu", so other tests see one GPU node.
NodeName=wide[1-3] NodeHostname=$host NodeAddr=127.0.0.1 Port=$((PORT + 4))-$((PORT + 6)) Sockets=1 CoresPerSocket=64 ThreadsPerCore=2 RealMemory=229000 Gres=gpu:4 Features=wide
PartitionName=all Nodes=ALL Default=YES DefaultTime=10 MaxTime=2-0
CONF
    install -m 600 /dev/null "$dir/slurmdbd.conf"
    cat >"$dir/slurmdbd.conf" <<CONF
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
DbdHost=$host
DbdAddr=127.0.0.1
DbdPort=$((PORT + 3))
CommunicationParameters=NoInAddrAny
SlurmUser=root
PidFile=$dir/slurmdbd.pid
LogFile=$dir/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
CONF
}

start_munge() {
    (umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
    launch munged munged -F --force --key-file="$dir/munge.key" --socket="$dir/munge.sock" \
        --pid-file="$dir/munged.pid" --seed-file="$dir/munge.seed" --log-file="$dir/log/munged.log"
    await munged munge -n -S "$dir/munge.sock"
}

start_accounting() {
    # MariaDB opens no TCP port: slurmdbd finds its socket through this variable.
    export MYSQL_UNIX_PORT=$dir/mysql.sock
    local database=(--no-defaults --user=root --datadir="$dir/db"
        --innodb-log-file-size=16M --innodb-flush-log-at-trx-commit=0)
    mariadb-install-db "${database[@]}" --skip-test-db --skip-name-resolve >"$dir/log/install-db.out" 2>&1
    launch mariadb mariadbd "${database[@]}" --skip-networking --socket="$MYSQL_UNIX_PORT"
    await mariadb mariadb-admin --no-defaults -S "$MYSQL_UNIX_PORT" ping
    launch slurmdbd slurmdbd -D
    await slurmdbd sacctmgr -n list cluster
    {
        sacctmgr -i add cluster perlmutter
        sacctmgr -i add qos preempt MaxWall=2-0 MaxSubmitJobsPerUser=5000 GraceTime="$GRACE" Priority=1
        sacctmgr -i add qos regular,shared MaxWall=2-0 MaxSubmitJobsPerUser=5000 Priority=10
        sacctmgr -i modify qos regular set Preempt=preempt
        sacctmgr -i add qos debug MaxWall=30 MaxSubmitJobsPerUser=5 MaxJobsPerUser=2 Priority=20
        sacctmgr -i add account dune,dune_g
        sacctmgr -i add user root Account=dune,dune_g
        sacctmgr -i modify user root set QOS=debug,regular,shared,preempt DefaultQOS=debug
    } >"$dir/log/sacctmgr.out" 2>&1
}

# Snakemake's Slurm plugins drop SLURM_CONF from the environment, and a client without it asks DNS
# for a controller. These wrappers put it back.
write_env() {
    local client
    for client in "${CLIENTS[@]}"; do
        printf '#!/bin/sh\nSLURM_CONF=%s exec /usr/bin/%s "$@"\n' "$SLURM_CONF" "$client" >"$dir/bin/$client"
        chmod +x "$dir/bin/$client"
    done
    echo "export SLURM_CONF=$SLURM_CONF PATH=\"$dir/bin:\$PATH\" SPINEBOARD_TEST_SLURM=1" >"$dir/env"
}

start() {
    check_machine
    # Clients of another local Slurm may be first on PATH, and they would ignore our SLURM_CONF.
    PATH=/usr/bin:$PATH
    mkdir -p "$dir"/{bin,dev,log,pid,state}
    trap 'echo "local_slurm.sh: could not start; see $dir/log" >&2; stop' EXIT
    write_config
    start_munge
    start_accounting
    launch slurmctld slurmctld -D -c
    local node
    for node in "${NODES[@]}"; do
        mkdir -p "$dir/spool/$node"
        launch "slurmd-$node" slurmd -D -N "$node"
    done
    await "idle nodes" nodes_idle
    write_env
    trap - EXIT
    echo "Slurm is up: . $dir/env"
}

stop() {
    [[ -d $dir/pid ]] || fail "no Slurm was started in $dir"
    PATH=/usr/bin:$PATH
    local job daemon
    if running slurmctld; then
        for job in $(squeue -h -o %A); do
            scancel --full --signal KILL "$job" 2>/dev/null || true
            scancel "$job" 2>/dev/null || true
        done
        await "jobs to end" no_jobs || true
    fi
    for daemon in "${NODES[@]/#/slurmd-}" slurmctld slurmdbd mariadb munged; do
        if running "$daemon"; then
            kill "$(<"$dir/pid/$daemon")"
            await "$daemon to end" ended "$daemon" || kill -KILL "$(<"$dir/pid/$daemon")"
        fi
        rm -f "$dir/pid/$daemon"
    done
}

[[ $# == 2 && $1 =~ ^(start|stop)$ ]] || fail "usage: local_slurm.sh start|stop DIR"
dir=$(realpath -m "$2")
export SLURM_CONF=$dir/slurm.conf
"$1"
