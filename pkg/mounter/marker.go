package mounter

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
)

// The marker says "this driver began a filesystem with this UUID here, and has not mounted it". It lives on
// the volume, not on the node, so that it moves with the volume and cannot outlast what it describes.
const (
	markerText = "ebs-plugin began to format this volume and has not yet mounted it\n"
	markerSize = 4096
)

type uuid [16]byte

func newUUID() uuid {
	var id uuid
	_, _ = rand.Read(id[:]) // Never fails.
	id[6] = id[6]&0x0F | 0x40
	id[8] = id[8]&0x3F | 0x80
	return id
}

func (id uuid) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// disk is a device that is open for reading. It does not claim the device, so mkfs and mount can.
type disk struct {
	*os.File
	size int64
}

func (m *Mounter) openDisk(dev device) (*disk, error) {
	file, err := os.Open(dev.path)
	if err != nil {
		return nil, err
	}
	return &disk{file, sizeAt(m.sys.deviceDir(dev.number))}, nil
}

func (d *disk) close() {
	_ = d.Close() // Nothing was written through it.
}

// markerOffset lies near the end of the first ext block group and inside the first xfs allocation group.
// Neither mkfs writes there, and the place stays the same when a volume grows.
func (d *disk) markerOffset() int64 {
	return max(min(d.size, 128*mib)-mib, 0) / markerSize * markerSize
}

// readMarker returns the UUID of the unfinished format, if the volume has a marker.
func (d *disk) readMarker() (id uuid, marked bool, err error) {
	raw, err := readAt(d, d.markerOffset(), markerSize)
	rest, marked := bytes.CutPrefix(raw, []byte(markerText))
	if !marked {
		return uuid{}, false, err
	}
	return uuid(rest), true, nil
}

func (d *disk) writeMarker(id uuid) error {
	raw := make([]byte, markerSize)
	copy(raw, slices.Concat([]byte(markerText), id[:]))
	return d.writeDurably(raw, d.markerOffset())
}

// removeMarker writes only if the marker is still there. Otherwise the block belongs to the filesystem.
func (d *disk) removeMarker() error {
	if _, marked, err := d.readMarker(); !marked {
		return err
	}
	return d.writeDurably(make([]byte, markerSize), d.markerOffset())
}

// writeDurably writes raw at each offset in turn. Each write is on the volume before the next begins.
func (d *disk) writeDurably(raw []byte, offsets ...int64) error {
	file, err := os.OpenFile(d.Name(), os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	for _, offset := range offsets {
		if _, err := file.WriteAt(raw, offset); err != nil {
			_ = file.Close()
			return err
		}
	}
	return file.Close()
}

// isUnfinishedFormat reports whether the remnants are all from the marked format, and nobody has stored
// anything in it. The marker alone is not enough: mkfs may have finished just before a kill, and another
// driver, which knows nothing of markers, may have used the filesystem since.
func (d *disk) isUnfinishedFormat(remnants []remnant, marked uuid) bool {
	if slices.ContainsFunc(remnants, func(found remnant) bool { return found.owner != marked }) {
		return false
	}
	last := remnants[len(remnants)-1]
	return last.kind == xfsUnfinishedPrimary || last.kind == extSuperblockCopy && last.ext.journalIsUnused(d)
}
