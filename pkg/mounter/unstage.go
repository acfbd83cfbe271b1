package mounter

import (
	"context"
	"errors"
	"fmt"
)

// Unstage unmounts the staging path and removes it. It succeeds only when the kernel has let go of the
// device, for a detach follows, and a volume that is detached in use sticks in "busy".
func (m *Mounter) Unstage(ctx context.Context, volumeID, path string) error {
	staged, mounted, err := mountAt(path)
	if err != nil {
		return err
	}
	if mounted {
		err = m.unmountStaged(staged, volumeID, path)
	} else {
		err = m.takeRecordFromFolder(ctx, path)
	}
	if err != nil {
		return err
	}
	// The folder goes before the check: that is what drops the private copies of the mount that other pods
	// took when they started.
	if err := removeMountPoint(path); err != nil {
		return err
	}
	if held, known := recordBesideFolder(path); known {
		if err := m.awaitRelease(ctx, held); err != nil {
			return err
		}
	}
	return removeRecordFile(path)
}

// UnstageKept is Unstage for a volume that stays attached, so the node itself may go on using it.
func (m *Mounter) UnstageKept(path string) error {
	if err := unmountAll(path); err != nil {
		return err
	}
	return removeMountPoint(path)
}

func (m *Mounter) unmountStaged(staged mount, volumeID, path string) error {
	if other := m.otherVolume(staged.number(), volumeID); other != "" {
		return fmt.Errorf("%w: %s is a mount of %s, not of %s", ErrRefused, path, other, volumeID)
	}
	if err := m.recordOf(device{staged.Source, staged.number()}).saveBesideFolder(path); err != nil {
		return err
	}
	return unmountAll(path)
}

// takeRecordFromFolder serves a raw block volume, and a filesystem whose staging mount has gone.
func (m *Mounter) takeRecordFromFolder(ctx context.Context, path string) error {
	held, known := recordOnFolder(path)
	switch {
	case !known:
		return nil
	case held.Block:
		// The kubelet stops calling once a raw block volume's folder is gone, so the check comes first.
		return m.awaitRelease(ctx, held)
	}
	return held.saveBesideFolder(path)
}

func (m *Mounter) awaitRelease(ctx context.Context, held record) error {
	errHeld := errors.New("held")
	err := retryFor(ctx, m.releaseWait, func() error {
		claimed, err := m.stillClaimed(held)
		if claimed {
			return errHeld
		}
		return err
	})
	if errors.Is(err, errHeld) {
		return fmt.Errorf("%w: %s is still held by %s: the volume is safe to detach once that lets go",
			ErrRefused, held.Path, m.describeHolders(device{held.Path, held.Number}))
	}
	return err
}

func (m *Mounter) stillClaimed(held record) (bool, error) {
	// After a detach or a reboot the number may belong to another volume, whose use is no concern here.
	if held.Incarnation == "" || held.Incarnation != m.sys.incarnation(held.Number) {
		return false, nil
	}
	if dev, err := m.deviceFile(held.Number, held.Path); err == nil {
		return isClaimed(dev)
	}
	return m.hasLiveFilesystem(held.Number), nil
}
