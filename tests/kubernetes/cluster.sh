#!/usr/bin/env bash
# Runs a real single-node Kubernetes until its standard input is closed, then removes all of it.
# `Kubernetes` in tests/rig starts this; by hand, use `cargo xtask cluster`.
#
#   cluster.sh DIR TOOLS CGROUP
#
# DIR is an empty directory, TOOLS holds the programs, and CGROUP names a top-level cgroup that is
# this cluster's alone. It prints "ready" when pods can be scheduled.
set -euo pipefail

NODE=node1 NODE_IP=10.200.0.1
POD_CIDR=10.244.0.0/24 SERVICE_CIDR=10.96.0.0/16
PAUSE_IMAGE=localhost/pause:1

die() { echo "cluster.sh: $*" >&2; exit 1; }

[ $# -eq 3 ] || die "usage: cluster.sh DIR TOOLS CGROUP"
[ "$(id -u)" -eq 0 ] || die "a cluster needs root"
dir=$(realpath "$1") tools=$(realpath "$2") name=$3
[[ $name =~ ^[a-z][a-z0-9-]+$ ]] || die "'$name' cannot name a cgroup"
[[ $dir =~ ^(/[A-Za-z0-9._-]+)+$ ]] || die "'$dir' is not a plain path (set TMPDIR to one)"
for path in "$dir" "$tools"; do
  [[ ! $path/ =~ ^/(run|var/lib|var/log)/ ]] || die "the node's own files would hide $path"
done
state=$dir/state
pki=$state/pki
cgroup2=$(findmnt -nt cgroup2 -o TARGET | head -1)
[ -n "$cgroup2" ] || die "cgroup v2 is not mounted"

# wait_for WHAT COMMAND...: retries for at most two minutes.
wait_for() {
  local what=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" >"$state/wait.log" 2>&1; do
    [ $SECONDS -lt $deadline ] ||
      die "timed out waiting for $what: $(tail -n 5 "$state/wait.log" "$dir"/logs/*)"
    sleep 0.3
  done
}

# start LABEL COMMAND...: runs a daemon in a cgroup of its own, below the cluster's.
start() {
  local cgroup=$cgroup2/$name/daemons/$1 log=$dir/logs/$1.log
  shift
  mkdir -p "$cgroup"
  (echo 0 >"$cgroup/cgroup.procs" && exec setsid "$@") </dev/null >"$log" 2>&1 &
  disown
}
daemon() { start "$1" "$dir/node-exec" "$@"; }
kubectl() { "$dir/node-exec" kubectl "$@"; }

# Mounts and links exist only in the node's namespaces, and go with its last process.
remove_cluster() {
  local root deadline=$((SECONDS + 30))
  for root in "$cgroup2" $(findmnt -nt cgroup -o TARGET); do
    while [ -d "$root/$name" ] && [ $SECONDS -lt $deadline ]; do
      if [ -d "$cgroup2/$name" ]; then echo 1 >"$cgroup2/$name/cgroup.kill"; fi
      find "$root/$name" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
    done
  done
  rm -rf --one-file-system "$state"
}

# shellcheck source-path=SCRIPTDIR source=node.sh
source "$(dirname "$0")/node.sh"
# shellcheck source-path=SCRIPTDIR source=components.sh
source "$(dirname "$0")/components.sh"

node_is_schedulable() {
  local fields='{.spec.taints}{.status.conditions[?(@.type=="Ready")].status}'
  [ "$(kubectl get node "$NODE" -o "jsonpath=$fields")" = True ]
}

mkdir -m 700 "$state" "$dir/logs"
trap remove_cluster EXIT
make_cgroups
make_node
make_credentials
start_apiserver
start_containerd
wait_for "the API server" kubectl get --request-timeout 5s --raw /readyz
start_controllers
start_node_agents
wait_for "the node" node_is_schedulable
wait_for "the default service account" kubectl get serviceaccount default
wait_for "the cluster's CA" kubectl get configmap kube-root-ca.crt
echo ready
read -r _ || true
