package cloud

import (
	"slices"
	"sync"
	"time"
)

// recentMemory covers the lag of a read and the time that a long listing takes.
const recentMemory = 5 * time.Minute

// recentChanges lays this client's finished changes over reads that may not show them yet.
type recentChanges struct {
	mu  sync.Mutex
	log []recentChange // oldest first
}

// recentChange has one field set besides the first two.
type recentChange struct {
	at time.Time
	// id is a volume's or a snapshot's.
	id           string
	created      *Volume
	taken        *Snapshot
	attached     *Attachment
	detachedFrom string
	deleted      bool
}

func (r *recentChanges) add(change recentChange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.log) > 0 && time.Since(r.log[0].at) > recentMemory {
		r.log[0] = recentChange{}
		r.log = r.log[1:]
	}
	change.at = time.Now()
	r.log = append(r.log, change)
}

// correct updates the result of a read begun at asked. A volume that the read lacks is
// added only if the read wanted it.
func (r *recentChanges) correct(volumes map[string]Volume, asked time.Time, wanted func(Volume) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, change := range r.log {
		volume, found := volumes[change.id]
		switch {
		case change.deleted:
			delete(volumes, change.id)
		case settled(asked, change.at):
		case change.created != nil:
			if (!found || volume.State == VolumeCreating) && wanted(*change.created) {
				volumes[change.id] = *change.created
			}
		case found && change.attached != nil:
			volumes[change.id] = volume.withAttachments(change.attached.InstanceID, *change.attached)
		case found:
			volumes[change.id] = volume.withAttachments(change.detachedFrom)
		}
	}
}

// correctSnapshots does for snapshots what correct does for volumes.
func (r *recentChanges) correctSnapshots(snapshots map[string]Snapshot, asked time.Time, wanted func(Snapshot) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, change := range r.log {
		if _, found := snapshots[change.id]; change.deleted {
			delete(snapshots, change.id)
		} else if !found && change.taken != nil && !settled(asked, change.at) && wanted(*change.taken) {
			snapshots[change.id] = *change.taken
		}
	}
}

// withAttachments replaces whatever the volume shows for one instance.
func (v Volume) withAttachments(instanceID string, replacement ...Attachment) Volume {
	others := slices.DeleteFunc(slices.Clone(v.Attachments), func(a Attachment) bool { return a.InstanceID == instanceID })
	v.Attachments = slices.Concat(others, replacement)
	if len(v.Attachments) > 0 && v.State == VolumeAvailable {
		v.State = VolumeInUse
	} else if len(v.Attachments) == 0 && v.State == VolumeInUse {
		v.State = VolumeAvailable
	}
	return v
}

func (r *recentChanges) wasDeleted(id string) bool {
	return r.has(func(c recentChange) bool { return c.id == id && c.deleted })
}

// isNew reports whether parts of EC2 may not know yet of something that this client made.
func (r *recentChanges) isNew(id string) bool {
	return !r.wasDeleted(id) &&
		r.has(func(c recentChange) bool {
			return c.id == id && (c.created != nil || c.taken != nil) && !settled(time.Now(), c.at)
		})
}

func (r *recentChanges) has(match func(recentChange) bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.log, match)
}
