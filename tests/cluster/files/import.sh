#!/bin/bash
# Usage: import.sh ARCHIVE_DIR STORE SCRATCH_DIR
# Imports an unpacked Docker archive into a new containerd root, with a containerd that then stops.
set -euo pipefail
archive=$1 store=$2 scratch=$3

echo 'version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]' >"$scratch/containerd.toml"
containerd --config "$scratch/containerd.toml" --root "$store" --state "$scratch/state" --address "$scratch/socket" &
trap 'kill $!; wait' EXIT
until [[ -S $scratch/socket ]]; do
	kill -0 $!
	sleep 0.1
done
tar --create --directory "$archive" . | ctr --address "$scratch/socket" --connect-timeout 2m --namespace k8s.io images import -
