package mounter

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	ebsModel   = "Amazon Elastic Block Store"
	sectorSize = 512
)

// deviceNumber is a block device's "major:minor", as sysfs and the mount table write it.
type deviceNumber string

func numberOf(dev uint64) deviceNumber {
	return deviceNumber(fmt.Sprintf("%d:%d", unix.Major(dev), unix.Minor(dev)))
}

// sysfs is the folder where sysfs is mounted.
type sysfs string

func (s sysfs) path(parts ...string) string {
	return filepath.Join(string(s), filepath.Join(parts...))
}

// readAttribute returns a one-line kernel file. Devices come and go, so a missing one is simply empty.
func readAttribute(parts ...string) string {
	text, err := os.ReadFile(filepath.Join(parts...))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(text))
}

// subfolders lists the paths in a kernel folder, or none if it is missing.
func subfolders(dir string) []string {
	entries, _ := os.ReadDir(dir)
	paths := make([]string, 0, len(entries))
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}

// deviceDir returns the folder of a disk or partition, which bears its kernel name.
func (s sysfs) deviceDir(number deviceNumber) string {
	link := s.path("dev", "block", string(number))
	if dir, err := filepath.EvalSymlinks(link); err == nil {
		return dir
	}
	return link
}

// diskDir is deviceDir for the whole disk, also when number is one of its partitions.
func (s sysfs) diskDir(number deviceNumber) string {
	dir := s.deviceDir(number)
	if readAttribute(dir, "partition") != "" {
		return filepath.Dir(dir)
	}
	return dir
}

// sizeAt returns the size in bytes of the device with this folder, or 0 if it is gone.
func sizeAt(dir string) int64 {
	sectors, _ := strconv.ParseInt(readAttribute(dir, "size"), 10, 64)
	return sectors * sectorSize
}

// volumeAt returns the ID of the EBS volume that the disk with this folder is, or "" if no serial tells.
func volumeAt(diskDir string) string {
	if readAttribute(diskDir, "device", "model") != ebsModel {
		return ""
	}
	digits, ok := strings.CutPrefix(readAttribute(diskDir, "device", "serial"), "vol")
	if !ok {
		return ""
	}
	return "vol-" + strings.TrimPrefix(digits, "-")
}

// hasEBSControllers reports whether volumes arrive here as NVMe devices.
func (s sysfs) hasEBSControllers() bool {
	isEBS := func(controller string) bool { return readAttribute(controller, "model") == ebsModel }
	return slices.ContainsFunc(subfolders(s.path("class", "nvme")), isEBS)
}

// incarnation tells this use of a device number from every earlier and later one. It is empty if the device is gone.
func (s sysfs) incarnation(number deviceNumber) string {
	var folder unix.Stat_t
	if unix.Stat(s.deviceDir(number), &folder) != nil {
		return ""
	}
	// A new disk gets a new sysfs inode. A loop device keeps its inode, but not its diskseq.
	return fmt.Sprintf("%s/%d/%s", readAttribute("/proc/sys/kernel/random/boot_id"), folder.Ino, readAttribute(s.diskDir(number), "diskseq"))
}
