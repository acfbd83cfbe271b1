// Package mounter finds a volume's device, guards it, and formats, mounts, grows and measures it.
//
// The mount table and the device are the truth, so every call can be repeated after a kill at any instant.
// The caller must not run Stage, Unstage or Expand for one volume at the same time.
package mounter

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxTools bounds the volumes being formatted or checked at once. Each mkfs or fsck can take much memory.
	maxTools = 4

	pollInterval = 50 * time.Millisecond
)

// Options changes how filesystems are made.
type Options struct {
	// LegacyXFS leaves out the xfs features that kernels before 5.10 cannot mount.
	LegacyXFS bool
}

// Mounter acts on this node's devices and mount table.
type Mounter struct {
	legacyXFS bool
	sys       sysfs
	devDir    string
	toolSlots *semaphore.Weighted
	// writable holds the target paths that this process has published writable.
	writable sync.Map
	// deviceWait is how long a device, or its new size, may lag behind EC2's word.
	deviceWait time.Duration
	// releaseWait is how long the kernel may take to let go of a device after the last unmount.
	releaseWait time.Duration
}

// New returns a Mounter. It touches nothing until it is called.
func New(options Options) *Mounter {
	return &Mounter{
		legacyXFS:   options.LegacyXFS,
		sys:         "/sys",
		devDir:      "/dev",
		toolSlots:   semaphore.NewWeighted(maxTools),
		deviceWait:  5 * time.Second,
		releaseWait: 2 * time.Second,
	}
}

// withToolSlot waits for a turn to run mkfs or fsck. The context ends the wait, but never the work.
func (m *Mounter) withToolSlot(ctx context.Context, work func() error) error {
	if err := m.toolSlots.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting for one of the %d volumes that are being formatted or checked: %w", maxTools, err)
	}
	defer m.toolSlots.Release(1)
	return work()
}

// retryFor repeats attempt until it succeeds, limit has passed or ctx ends, and returns its last result.
func retryFor(ctx context.Context, limit time.Duration, attempt func() error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pollInterval):
		}
	}
}
