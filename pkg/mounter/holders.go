package mounter

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// isClaimed asks the kernel whether a filesystem, a mapping or a program such as mkfs holds the device.
// Unlike the mount table, the answer covers every mount namespace and lazily unmounted filesystems.
func isClaimed(dev device) (bool, error) {
	// A child forked for another volume would inherit the claim until its exec, and fail this volume's next step.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Open(dev.path, unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		return false, unix.Close(fd)
	case errors.Is(err, unix.EBUSY):
		return true, nil
	case errors.Is(err, unix.ENXIO), errors.Is(err, unix.ENODEV):
		return false, nil
	}
	return false, fmt.Errorf("opening %s: %w", dev.path, err)
}

// hasLiveFilesystem stands in for isClaimed when the device has no file left to open.
func (m *Mounter) hasLiveFilesystem(number deviceNumber) bool {
	name := filepath.Base(m.sys.deviceDir(number))
	return slices.ContainsFunc([]string{"ext4", "xfs"}, func(driver string) bool {
		_, err := os.Stat(m.sys.path("fs", driver, name))
		return err == nil
	})
}

// describeHolders names what holds the device, as far as this container can see.
func (m *Mounter) describeHolders(dev device) string {
	holders := mountsInAllNamespaces(dev.number)
	for _, mapping := range subfolders(filepath.Join(m.sys.deviceDir(dev.number), "holders")) {
		holders = append(holders, "device "+filepath.Base(mapping))
	}
	holders = append(holders, processesUsing(dev.path)...)
	if len(holders) == 0 {
		return fmt.Sprintf("a lazily unmounted filesystem or a mount in another container (on the node, run: grep -l ' %s ' /proc/*/mountinfo)", dev.number)
	}
	return listSome(holders)
}

func mountsInAllNamespaces(number deviceNumber) []string {
	var found []string
	own, _ := os.Readlink("/proc/self/ns/mnt")
	seen := map[string]bool{}
	for _, process := range append([]string{"/proc/self"}, processDirs()...) {
		namespace, err := os.Readlink(filepath.Join(process, "ns", "mnt"))
		if err != nil || seen[namespace] {
			continue
		}
		seen[namespace] = true
		infos, _ := mountinfo.GetMountsFromReader(strings.NewReader(readAttribute(process, "mountinfo")), nil)
		for _, info := range infos {
			switch {
			case mount{info}.number() != number:
			case namespace == own:
				found = append(found, "the mount at "+info.Mountpoint)
			default:
				found = append(found, fmt.Sprintf("the mount at %s in the namespace of %s", info.Mountpoint, describeProcess(process)))
			}
		}
	}
	return found
}

// processesUsing names the processes that have path, or a file below it, open or as their working directory.
func processesUsing(path string) []string {
	var users []string
	pointsAtPath := func(link string) bool {
		target, _ := os.Readlink(link)
		return target == path || strings.HasPrefix(target, path+"/")
	}
	for _, process := range processDirs() {
		if pointsAtPath(filepath.Join(process, "cwd")) || slices.ContainsFunc(subfolders(filepath.Join(process, "fd")), pointsAtPath) {
			users = append(users, describeProcess(process))
		}
	}
	return users
}

func processDirs() []string {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	return dirs
}

func describeProcess(dir string) string {
	return fmt.Sprintf("process %s (%s)", filepath.Base(dir), readAttribute(dir, "comm"))
}

// listSome keeps a list short enough for an Event.
func listSome(items []string) string {
	const shown = 3
	if len(items) <= shown {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
}
