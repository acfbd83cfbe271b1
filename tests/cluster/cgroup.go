package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is one control group: its folder in each hierarchy.
type cgroup []string

// clusterCgroup names a cluster's group, below this process's own so that outer limits still apply.
func clusterCgroup(dir string) (cgroup, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	lines := strings.Fields(string(own))
	var group cgroup
	for _, line := range lines {
		_, rest, _ := strings.Cut(line, ":")
		controllers, path, _ := strings.Cut(rest, ":")
		hierarchy := cmp.Or(strings.TrimPrefix(controllers, "name="), "unified")
		if len(lines) == 1 {
			// With cgroup v2 alone, a group that holds processes cannot hand controllers down.
			hierarchy, path = "", filepath.Dir(path)
		}
		if _, err := os.Stat(filepath.Join(cgroupRoot, hierarchy)); err == nil {
			group = append(group, filepath.Join(cgroupRoot, hierarchy, path, filepath.Base(dir)))
		}
	}
	return group, nil
}

// createForCluster makes the top group. It gets the weight of several processes, for it holds dozens.
func (g cgroup) createForCluster() error {
	if err := g.create(); err != nil {
		return err
	}
	var errs []error
	for _, dir := range g {
		errs = append(errs, setIfPresent(dir, "cpu.shares", "8192"), setIfPresent(dir, "cpu.weight", "800"))
		controllers, _ := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
		for controller := range strings.FieldsSeq(string(controllers)) {
			errs = append(errs, setIfPresent(dir, "cgroup.subtree_control", "+"+controller))
		}
	}
	return errors.Join(errs...)
}

func (g cgroup) create() error {
	for _, dir := range g {
		if err := os.Mkdir(dir, 0o750); err != nil {
			return err
		}
		// A new v1 cpuset is empty and accepts no process.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), name)); err == nil {
				if err := errors.Join(setIfPresent(dir, name, string(value)), setIfPresent(dir, "cgroup.clone_children", "1")); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// enclose moves a process into a new group below this one.
func (g cgroup) enclose(name string, pid int) (cgroup, error) {
	var child cgroup
	for _, dir := range g {
		child = append(child, filepath.Join(dir, name))
	}
	errs := []error{child.create()}
	for _, dir := range child {
		errs = append(errs, os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0o600))
	}
	return child, errors.Join(errs...)
}

// remove deletes the group and all below it, waiting for killed processes to leave.
func (g cgroup) remove() error {
	var last error
	err := wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = nil
		for _, dir := range g {
			last = errors.Join(last, removeDirectories(dir))
		}
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("remove cgroups: %w", last)
	}
	return nil
}

func removeDirectories(top string) error {
	var dirs []string
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return ignoreMissing(err)
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

func setIfPresent(dir, name, value string) error {
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		return ignoreMissing(err)
	}
	return os.WriteFile(path, []byte(value), 0o600)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
