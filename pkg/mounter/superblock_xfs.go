package mounter

import (
	"encoding/binary"
	"math/bits"
)

// xfsSuperblock is the part of an xfs superblock that the driver needs. The layout is that of the kernel's xfs_format.h.
type xfsSuperblock struct {
	uuid uuid
	size int64
	// inProgress is set by mkfs first and cleared last, in the primary only. No kernel mounts the filesystem meanwhile.
	inProgress bool
}

// parseXFSSuperblock accepts a superblock whose geometry adds up, whatever its checksum.
func parseXFSSuperblock(raw []byte) (xfsSuperblock, bool) {
	if len(raw) < probeSize || string(raw[:4]) != "XFSB" {
		return xfsSuperblock{}, false
	}
	be := binary.BigEndian
	blockSize, blockLog := be.Uint32(raw[4:]), raw[120]
	if blockLog < 9 || blockLog > 16 || bits.OnesCount32(blockSize) != 1 || blockSize>>blockLog != 1 {
		return xfsSuperblock{}, false
	}
	// No volume has more than 2^40 blocks, so five bytes of the count cannot overflow.
	blocks := int64(raw[11])<<32 | int64(be.Uint32(raw[12:]))
	return xfsSuperblock{uuid: uuid(raw[32:]), size: blocks << blockLog, inProgress: raw[126] != 0}, true
}

// parseXFSFreeSpaceHeader recognises the AGF, the sector after each superblock, and returns its filesystem's UUID.
func parseXFSFreeSpaceHeader(raw []byte) (uuid, bool) {
	if len(raw) < probeSize || string(raw[:8]) != "XAGF\x00\x00\x00\x01" {
		return uuid{}, false
	}
	return uuid(raw[64:]), true
}

// xfsSecondaryOffsets lists where mkfs.xfs may have put secondary superblocks: one starts each allocation group.
func xfsSecondaryOffsets(size int64) []int64 {
	const largestGroup = 1024 * gib
	var offsets []int64
	for _, blockSize := range []int64{1024, 2048, 4096, 16384, 65536} {
		offsets = append(offsets, largestGroup-blockSize, 2*(largestGroup-blockSize))
		for _, groups := range []int64{2, 4, 8, 16, 32} {
			groupSize := divideUp(size/blockSize, groups) * blockSize
			offsets = append(offsets, groupSize, 2*groupSize, 3*groupSize)
		}
	}
	// Since xfsprogs 6.7 a large volume gets a group for each processor.
	for groups := int64(5); groups <= 192 && size/groups >= 4*gib; groups++ {
		offsets = append(offsets, size/4096/groups*4096, divideUp(size/4096, groups)*4096)
	}
	// The volume may have grown since. It was a whole number of GiB then, and a group started a quarter of the way in.
	for offset := int64(gib / 4); offset <= min(size/4, largestGroup); offset += gib / 4 {
		offsets = append(offsets, offset)
	}
	return offsets
}
