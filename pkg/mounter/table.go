package mounter

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	mountutils "k8s.io/mount-utils"
)

// mount is one line of the mount table. The table answers even when a filesystem has failed and stat does not.
type mount struct {
	*mountinfo.Info
}

func (m mount) number() deviceNumber {
	return deviceNumber(fmt.Sprintf("%d:%d", m.Major, m.Minor))
}

func (m mount) readOnly() bool {
	return slices.Contains(strings.Split(m.Options, ","), "ro")
}

// rawDevice returns the block device whose file is bound here, or "" for any other mount.
func (m mount) rawDevice() deviceNumber {
	if m.Root == "/" {
		return ""
	}
	return blockDeviceAt(m.Mountpoint)
}

func listMounts() ([]mount, error) {
	infos, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	mounts := make([]mount, len(infos))
	for i, info := range infos {
		mounts[i] = mount{info}
	}
	return mounts, nil
}

// mountAt returns the topmost mount at path.
func mountAt(path string) (found mount, mounted bool, err error) {
	mounts, err := listMounts()
	path = resolvePath(path)
	for _, candidate := range slices.Backward(mounts) {
		if candidate.Mountpoint == path {
			return candidate, true, nil
		}
	}
	return mount{}, false, err
}

// resolvePath spells path as the mount table does, for the kubelet's folder is often a symbolic link.
func resolvePath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(parent, filepath.Base(path))
	}
	return filepath.Clean(path)
}

// unmountAll removes every mount stacked at path. It never unmounts lazily, which would only hide a filesystem in use.
func unmountAll(path string) error {
	for {
		top, mounted, err := mountAt(path)
		if !mounted {
			return err
		}
		if err := new(mountutils.Mounter).Unmount(top.Mountpoint); err != nil {
			if users := processesUsing(top.Mountpoint); len(users) > 0 {
				return fmt.Errorf("%w: cannot unmount %s, which is in use by %s", ErrRefused, path, listSome(users))
			}
			return errors.New(summarize(err.Error()))
		}
	}
}

// removeMountPoint removes an empty folder or a file. Files inside a folder may be somebody's only copy, so they stay.
func removeMountPoint(path string) error {
	err := os.Remove(path)
	switch {
	case err == nil || errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%w: %s holds files that were written to the node's own disk while no volume was mounted there: move them away", ErrRefused, path)
	}
	return err
}
