package mounter

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// Amount is a count of bytes or inodes. Available and Used need not add up to Total.
type Amount struct {
	Total, Available, Used int64
}

// Usage says how full a volume is. A raw block volume has only Bytes.Total.
type Usage struct {
	Block         bool
	Bytes, Inodes Amount
}

// Usage measures the volume that is staged or published at path.
func (m *Mounter) Usage(volumeID, path string) (Usage, error) {
	target, number, err := m.volumeMountedAt(volumeID, path)
	if err != nil {
		return Usage{}, err
	}
	if number != target.number() {
		return Usage{Block: true, Bytes: Amount{Total: sizeAt(m.sys.deviceDir(number))}}, nil
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Usage{}, fmt.Errorf("measuring %s: %w", path, err)
	}
	bytes := func(blocks uint64) int64 { return signed(blocks) * stat.Bsize }
	return Usage{
		Bytes:  Amount{Total: bytes(stat.Blocks), Available: bytes(stat.Bavail), Used: bytes(stat.Blocks - stat.Bfree)},
		Inodes: Amount{Total: signed(stat.Files), Available: signed(stat.Ffree), Used: signed(stat.Files - stat.Ffree)},
	}, nil
}

func signed(count uint64) int64 {
	if count > math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(count)
}

// volumeMountedAt returns the mount at path and the volume's device, which for a raw block volume is not the
// mount's own. A bare folder is not found: it would describe the node's own disk.
func (m *Mounter) volumeMountedAt(volumeID, path string) (mount, deviceNumber, error) {
	target, mounted, err := mountAt(path)
	if err != nil {
		return mount{}, "", err
	}
	if !mounted {
		return mount{}, "", fmt.Errorf("%w: %s is not mounted at %s", ErrNotFound, volumeID, path)
	}
	number := target.rawDevice()
	if number == "" {
		if !isExt(target.FSType) && target.FSType != typeXFS {
			return mount{}, "", fmt.Errorf("%w: %s is a mount of %s, not of %s", ErrNotFound, path, target.FSType, volumeID)
		}
		number = target.number()
	}
	if other := m.otherVolume(number, volumeID); other != "" {
		return mount{}, "", fmt.Errorf("%w: %s is a mount of %s, not of %s", ErrNotFound, path, other, volumeID)
	}
	return target, number, nil
}
