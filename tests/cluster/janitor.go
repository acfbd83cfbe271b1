package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// supervise runs the cluster's process and then cleans up after it.
//
// Processes, mounts and network links end with their namespaces, and the files are on a tmpfs that only
// those namespaces see. That leaves loop devices and cgroups, which are machine-wide.
func supervise() (code int, err error) {
	// The cluster's death signal follows this thread.
	runtime.LockOSThread()
	// A reader of the output that has gone away must not end the janitor.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()

	dir, err := os.MkdirTemp("", "ebs-cluster-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.Remove(dir)) }()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755,size=90%"); err != nil {
		return 0, fmt.Errorf("mount a tmpfs on %s: %w", dir, err)
	}
	defer func() { err = errors.Join(err, detachLoopsOn(dir), unix.Unmount(dir, unix.MNT_DETACH)) }()
	group, err := clusterCgroup(dir)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, group.remove()) }()
	if err := group.createForCluster(); err != nil {
		return 0, err
	}
	return runCluster(ctx, dir)
}

func runCluster(ctx context.Context, dir string) (int, error) {
	cmd, err := again(ctx, roleCluster, envDir+"="+dir)
	if err != nil {
		return 0, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
	}
	code, err := exitCode(cmd.Run())
	if code == 0 {
		return 0, err
	}
	artifacts, err := artifactsDir(dir)
	if err != nil {
		return code, err
	}
	logs := filepath.Join(artifacts, "logs")
	fmt.Fprintln(os.Stderr, "The cluster's logs are in", logs)
	return code, copyLogs(dir, logs)
}
