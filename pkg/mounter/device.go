package mounter

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Volume says which device a call is about.
type Volume struct {
	// ID is the EBS volume ID.
	ID string
	// DevicePath is the name that the volume was attached under.
	DevicePath string
	// Partition is the partition to use, or 0 for the whole disk.
	Partition int
}

// device is a block device that has been identified.
type device struct {
	path   string
	number deviceNumber
}

// findDevice identifies the volume's device, waiting briefly for one that is late.
func (m *Mounter) findDevice(ctx context.Context, volume Volume) (device, error) {
	var found device
	err := retryFor(ctx, m.deviceWait, func() (err error) {
		if m.sys.hasEBSControllers() {
			found, err = m.diskBySerial(volume.ID)
		} else {
			found, err = m.diskByPath(volume.DevicePath)
		}
		if err == nil && volume.Partition != 0 {
			found, err = m.partitionOf(found, volume.Partition)
		}
		return err
	})
	return found, err
}

// diskBySerial ignores names and udev links: both can outlive a detach and point at another volume.
func (m *Mounter) diskBySerial(volumeID string) (device, error) {
	var matches []string
	for _, dir := range subfolders(m.sys.path("block")) {
		if volumeAt(dir) == volumeID && sizeAt(dir) > 0 && readAttribute(dir, "hidden") != "1" {
			matches = append(matches, dir)
		}
	}
	switch len(matches) {
	case 0:
		return device{}, fmt.Errorf("%w: no NVMe device on this node has the serial of %s: check that the volume is attached to this instance", ErrNotFound, volumeID)
	case 1:
		return m.deviceFile(deviceNumber(readAttribute(matches[0], "dev")))
	default:
		return device{}, fmt.Errorf("%w: both %s and %s have the serial of %s: reboot the node if the older one does not go away",
			ErrRefused, filepath.Base(matches[0]), filepath.Base(matches[1]), volumeID)
	}
}

func (m *Mounter) diskByPath(path string) (device, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return device{}, fmt.Errorf("%w: device %s: check that the volume is attached to this instance: %w", ErrNotFound, path, err)
	}
	number := blockDeviceAt(resolved)
	if number == "" {
		return device{}, fmt.Errorf("%w: %s is not a block device", ErrNotFound, path)
	}
	if sizeAt(m.sys.deviceDir(number)) == 0 {
		return device{}, fmt.Errorf("%w: device %s has no disk behind it: check that the volume is attached to this instance", ErrNotFound, path)
	}
	return device{resolved, number}, nil
}

func (m *Mounter) partitionOf(disk device, partition int) (device, error) {
	suffix := strconv.Itoa(partition)
	for _, dir := range subfolders(m.sys.deviceDir(disk.number)) {
		if readAttribute(dir, "partition") == suffix {
			return m.deviceFile(deviceNumber(readAttribute(dir, "dev")), disk.path+suffix, disk.path+"p"+suffix)
		}
	}
	return device{}, fmt.Errorf("%w: %s has no partition %d: correct the PersistentVolume's partition attribute", ErrNotFound, disk.path, partition)
}

// deviceFile finds a file for the device: one of the likely paths, or else its kernel name.
func (m *Mounter) deviceFile(number deviceNumber, likely ...string) (device, error) {
	kernelPath := filepath.Join(m.devDir, filepath.Base(m.sys.deviceDir(number)))
	for _, path := range append(likely, kernelPath) {
		if number != "" && blockDeviceAt(path) == number {
			return device{path, number}, nil
		}
	}
	return device{}, fmt.Errorf("%w: %s is not block device %s: check that the plugin's container mounts the host's /dev", ErrNotFound, kernelPath, number)
}

// blockDeviceAt returns the device that path opens, or "" if it is not a block device.
func blockDeviceAt(path string) deviceNumber {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return ""
	}
	return numberOf(stat.Rdev)
}

// otherVolume returns the volume that the device's serial names, if that is not volumeID. A device with no
// serial gives "", and so does a node-local handle, which names no volume to compare with.
func (m *Mounter) otherVolume(number deviceNumber, volumeID string) string {
	if actual := volumeAt(m.sys.diskDir(number)); actual != volumeID && strings.HasPrefix(volumeID, "vol-") {
		return actual
	}
	return ""
}
