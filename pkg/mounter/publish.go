package mounter

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// PublishRequest asks for a staged volume to appear at a pod's path.
type PublishRequest struct {
	Volume                  Volume
	StagingPath, TargetPath string
	MountFlags              []string
	ReadOnly                bool
	// Exclusive refuses the request while the volume is published at another path.
	Exclusive bool
}

// Publish binds the staged filesystem onto a folder at the target path.
func (m *Mounter) Publish(ctx context.Context, request *PublishRequest) error {
	options, err := request.options()
	if err != nil {
		return err
	}
	staged, mounted, err := mountAt(request.StagingPath)
	if err != nil {
		return err
	}
	if !mounted {
		return notStaged(request, "nothing is mounted there")
	}
	dev, err := m.findDevice(ctx, request.Volume)
	if err != nil {
		return err
	}
	if staged.number() != dev.number {
		return notStaged(request, fmt.Sprintf("it is a mount of %s, not of %s", staged.Source, dev.path))
	}
	return m.publish(ctx, request, &binding{
		source:   staged.Mountpoint,
		options:  options,
		readOnly: options.readOnly() || staged.readOnly(),
		isVolume: func(candidate mount) bool { return candidate.number() == dev.number },
		create:   func(path string) error { return os.MkdirAll(path, mountPointMode) },
	})
}

// PublishBlock binds the volume's device onto a file at the target path.
func (m *Mounter) PublishBlock(ctx context.Context, request *PublishRequest) error {
	options, err := request.options()
	if err != nil {
		return err
	}
	dev, err := m.findDevice(ctx, request.Volume)
	if err != nil {
		return err
	}
	return m.publish(ctx, request, &binding{
		source:   dev.path,
		options:  options,
		readOnly: options.readOnly(),
		isVolume: func(candidate mount) bool {
			// The name comes first, so that no other filesystem, which may hang, is asked anything.
			return filepath.Base(candidate.Root) == filepath.Base(dev.path) && candidate.rawDevice() == dev.number
		},
		create: createFile,
	})
}

// Unpublish unmounts the target path and removes it.
func (m *Mounter) Unpublish(path string) error {
	m.writable.Delete(resolvePath(path))
	if err := unmountAll(path); err != nil {
		return err
	}
	return removeMountPoint(path)
}

func (r *PublishRequest) options() (mountOptions, error) {
	options, err := parseMountOptions(r.MountFlags)
	if r.ReadOnly {
		options.add("ro")
	}
	return options, err
}

func notStaged(request *PublishRequest, reason string) error {
	return fmt.Errorf("%w: %s is not staged at %s (%s), so the pod would write somewhere else: delete the volume's pods on this node to have it staged again",
		ErrRefused, request.Volume.ID, request.StagingPath, reason)
}

// binding is what differs between publishing a filesystem and a device.
type binding struct {
	source   string
	options  mountOptions
	readOnly bool
	isVolume func(mount) bool
	create   func(path string) error
}

func (m *Mounter) publish(ctx context.Context, request *PublishRequest, b *binding) error {
	existing, mounted, err := mountAt(request.TargetPath)
	switch {
	case err != nil:
		return err
	case mounted:
		return m.checkPublished(ctx, existing, b)
	case request.Exclusive:
		if err := checkUnpublished(b); err != nil {
			return err
		}
	}
	if err := b.create(request.TargetPath); err != nil {
		return err
	}
	if err := bind(ctx, b.source, resolvePath(request.TargetPath), b.options); err != nil {
		return errors.Join(err, unmountAll(request.TargetPath))
	}
	// The staging mount could have gone since it was checked.
	bound, mounted, err := mountAt(request.TargetPath)
	switch {
	case err != nil:
		return err
	case !mounted || !b.isVolume(bound):
		return errors.Join(notStaged(request, "it was unmounted a moment ago"), unmountAll(request.TargetPath))
	case !b.readOnly:
		m.writable.Store(bound.Mountpoint, true)
	}
	return nil
}

func (m *Mounter) checkPublished(ctx context.Context, existing mount, b *binding) error {
	_, meantToBeWritable := m.writable.Load(existing.Mountpoint)
	switch {
	case !b.isVolume(existing):
		return fmt.Errorf("%w: %s is already a mount of something else (%s)", ErrConflict, existing.Mountpoint, existing.Source)
	case existing.readOnly() == b.readOnly:
		return nil
	case b.readOnly && !meantToBeWritable:
		// An earlier plugin bound it in two steps. The second was cut short, or went away with its container.
		return restrictBind(ctx, existing.Mountpoint, b.options)
	}
	return fmt.Errorf("%w: %s is already published with readonly=%t", ErrConflict, existing.Mountpoint, existing.readOnly())
}

func checkUnpublished(b *binding) error {
	mounts, err := listMounts()
	for _, other := range mounts {
		if b.isVolume(other) && !samePlace(other.Mountpoint, b.source) {
			return fmt.Errorf("%w: the volume allows one pod at a time, and is published at %s: stop that pod first", ErrRefused, other.Mountpoint)
		}
	}
	return err
}

// samePlace reports whether two paths are one folder entry. The kubelet's folder can be visible twice, and each mount in it too.
func samePlace(a, b string) bool {
	parentA, errA := os.Stat(filepath.Dir(a))
	parentB, errB := os.Stat(filepath.Dir(b))
	return errA == nil && errB == nil && os.SameFile(parentA, parentB) && filepath.Base(a) == filepath.Base(b)
}

func createFile(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), mountPointMode); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Clean(path), os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}
