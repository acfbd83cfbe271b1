package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	loopMajor = 7
	// loopNodes is how many /dev/loopN a node gets. The kubelet sets up a loop device of its own over
	// each raw block volume, and takes the machine's lowest free number.
	loopNodes = 512

	// FS_IOC_SHUTDOWN and FS_SHUTDOWN_FLAGS_NOLOGFLUSH, which ext4 and xfs share.
	ioctlShutdown   = 0x8004587d
	shutdownNoFlush = 2
)

// makeDevDir fills the folder that becomes a node's /dev. The simulator adds the attached volumes.
func makeDevDir(dir string) error {
	errs := []error{
		os.MkdirAll(filepath.Join(dir, "pts"), 0o750),
		os.MkdirAll(filepath.Join(dir, "shm"), 0o750),
		os.Symlink("pts/ptmx", filepath.Join(dir, "ptmx")),
		os.Symlink("/proc/self/fd", filepath.Join(dir, "fd")),
		// The kubelet reads the kernel's log, and the machine's own is not the node's.
		unix.Mkfifo(filepath.Join(dir, "kmsg"), 0o600),
	}
	mknod := func(name string, mode uint32, device uint64) {
		path := filepath.Join(dir, name)
		errs = append(errs, unix.Mknod(path, mode, int(device)), unix.Chmod(path, mode&0o777)) //nolint:gosec // Device numbers fit.
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "loop-control"} {
		var stat unix.Stat_t
		errs = append(errs, unix.Stat("/dev/"+name, &stat))
		mknod(name, stat.Mode, stat.Rdev)
	}
	for minor := range uint32(loopNodes) {
		mknod(fmt.Sprint("loop", minor), unix.S_IFBLK|0o600, unix.Mkdev(loopMajor, minor))
	}
	return errors.Join(errs...)
}

// detachLoopsOn detaches the loop devices whose files are on the cluster's own tmpfs, and no others.
func detachLoopsOn(dir string) error {
	var tmpfs unix.Stat_t
	if err := unix.Stat(dir, &tmpfs); err != nil {
		return err
	}
	return detachLoops(func(info *unix.LoopInfo64) bool { return info.Device == tmpfs.Dev })
}

// detachKubeletLoops detaches the loop devices that a dead node's kubelet had put over its volumes.
func detachKubeletLoops(devDir string) error {
	volumes := volumeNodes(devDir)
	return detachLoops(func(info *unix.LoopInfo64) bool {
		for _, volume := range volumes {
			if info.Device == volume.Dev && info.Inode == volume.Ino {
				return true
			}
		}
		return false
	})
}

func detachLoops(ours func(*unix.LoopInfo64) bool) error {
	bound, err := filepath.Glob("/sys/block/loop*/loop")
	for _, path := range bound {
		name := filepath.Base(filepath.Dir(path))
		fd, openErr := unix.Open("/dev/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if openErr != nil {
			continue // It is being detached.
		}
		if info, statusErr := unix.IoctlLoopGetStatus64(fd); statusErr == nil && ours(info) {
			if clearErr := unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0); clearErr != nil && !errors.Is(clearErr, unix.ENXIO) {
				err = errors.Join(err, fmt.Errorf("detach %s: %w", name, clearErr))
			}
		}
		_ = unix.Close(fd)
	}
	return err
}

// volumeNodes returns the device nodes of the volumes that are attached to a node.
func volumeNodes(devDir string) []unix.Stat_t {
	entries, _ := os.ReadDir(devDir)
	var nodes []unix.Stat_t
	for _, entry := range entries {
		var stat unix.Stat_t
		if !strings.HasPrefix(entry.Name(), "loop") && unix.Lstat(filepath.Join(devDir, entry.Name()), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
			nodes = append(nodes, stat)
		}
	}
	return nodes
}

// cutVolumePower stops each volume's filesystem on the node of a process, dropping all unsynced writes.
func cutVolumePower(pid int, devDir string) error {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
	if err != nil {
		return err
	}
	mountPoints := map[string][]string{}
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		mountPoints[fields[2]] = append(mountPoints[fields[2]], fields[4])
	}
	for _, volume := range volumeNodes(devDir) {
		for _, path := range mountPoints[fmt.Sprintf("%d:%d", unix.Major(volume.Rdev), unix.Minor(volume.Rdev))] {
			err = errors.Join(err, shutDownFilesystem(fmt.Sprintf("/proc/%d/root%s", pid, path), volume.Rdev))
		}
	}
	return err
}

func shutDownFilesystem(path string, device uint64) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil //nolint:nilerr // It was unmounted, or shut down through another of its mounts.
	}
	defer unix.Close(fd) //nolint:errcheck // Read only.
	// The path may have been unmounted since, and no other filesystem may be shut down.
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Dev != device {
		return nil //nolint:nilerr // As above.
	}
	if err := unix.IoctlSetPointerInt(fd, ioctlShutdown, shutdownNoFlush); err != nil {
		return fmt.Errorf("shut down %s: %w", path, err)
	}
	return nil
}
