package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"
)

// creation is what this client knows about the requests made under one volume name.
type creation struct {
	// touched is the last moment at which a volume of this name may have been made: by us,
	// or, before we first saw the name, by another process.
	touched time.Time
	// spentTokens counts the ClientTokens that can no longer make a volume.
	spentTokens int
	// volume is from the last reply, until it is seen to be gone.
	volume *Volume
	// pinned is where a request went that may have made a volume. A token may count only
	// within its zone, so a retry must go there too.
	pinned *Placement
}

// errVanished marks a new volume that reads no longer show.
var errVanished = errors.New("the volume disappeared")

// CreateVolume returns the one volume of the spec's name, made if need be, once it is
// usable. The error is ErrUnfinished whenever the volume may exist.
func (c *Client) CreateVolume(ctx context.Context, spec VolumeSpec) (Volume, error) {
	record, release, err := c.creations.hold(ctx, spec.Name)
	if err != nil {
		return Volume{}, failf(ErrUnfinished, "create volume %q: %w", spec.Name, err)
	}
	defer release()
	record.touched = cmp.Or(record.touched, time.Now())
	if record.volume != nil && c.recent.wasDeleted(record.volume.ID) {
		record.volume, record.pinned = nil, nil
	}
	creator := &creator{Client: c, spec: spec, creation: record}
	volume, err := creator.run(ctx)
	if err != nil {
		return Volume{}, fmt.Errorf("create volume %q: %w", spec.Name, err)
	}
	return volume, nil
}

// creator is one call of CreateVolume.
type creator struct {
	*Client
	*creation
	spec VolumeSpec
	// searched is when the last search by name began that found nothing.
	searched time.Time
	// vanished is a volume that disappeared during this call.
	vanished *Volume
}

func (c *creator) run(ctx context.Context) (Volume, error) {
	for {
		if c.volume == nil {
			if err := c.findOrMake(ctx); err != nil {
				return Volume{}, err
			}
		}
		volume, err := c.awaitUsable(ctx)
		if errors.Is(err, errVanished) {
			// A read is only a hint. Replaying the token asks EC2 itself.
			c.vanished, c.volume, c.searched = c.volume, nil, time.Time{}
			continue
		}
		if err != nil {
			return Volume{}, kindError{err, ErrUnfinished}
		}
		if err := c.spec.satisfiedBy(volume); err != nil {
			return Volume{}, err
		}
		c.recent.add(recentChange{id: volume.ID, created: &volume})
		return volume, nil
	}
}

// findOrMake sets c.volume or fails.
func (c *creator) findOrMake(ctx context.Context) error {
	// The process before this one may have used the token in another zone a moment ago.
	var since time.Time
	if c.spec.ZoneMayVary && c.pinned == nil {
		since = c.started
	}
	if err := c.search(ctx, since); err != nil || c.volume != nil {
		return err
	}
	for {
		err := c.request(ctx)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, ErrUnavailable) || !errors.As(err, new(*APIError)) && !errors.Is(err, errTokenSpent):
			return kindError{err, ErrUnfinished}
		case !errors.Is(err, errTokenSpent):
			return c.refused(ctx, err)
		}
		// The token made a volume that is gone, or one with other parameters that lives.
		if err := c.search(ctx, c.touched); err != nil || c.volume != nil {
			return err
		}
		c.spentTokens++
		c.pinned = nil
		if c.vanished != nil {
			return c.spec.explainVanished(*c.vanished)
		}
	}
}

// refused makes sure that a refusal does not hide a volume from an earlier request.
func (c *creator) refused(ctx context.Context, refusal error) error {
	var since time.Time
	if c.pinned != nil {
		since = c.touched
	} else if hasCode(refusal, "VolumeLimitExceeded", "MaxIOPSLimitExceeded", "CopyVolumesLimitExceeded") {
		since = c.started // near a quota, EC2 refuses even the replay of a success
	}
	if err := c.search(ctx, since); err != nil || c.volume != nil {
		return err
	}
	c.pinned = nil
	if hasCode(refusal, "InsufficientVolumeCapacity", "VolumeTypeNotAvailableInZone") {
		return fmt.Errorf("zone %s has no capacity for %d GiB of %s: %w", c.spec.Placement.zone(), c.spec.SizeGiB, c.spec.Type, refusal)
	}
	return refusal
}

// search sets c.volume if a live volume has the name. If it finds none, none was made up to since.
func (c *creator) search(ctx context.Context, since time.Time) error {
	for c.searched.IsZero() || !settled(c.searched, since) {
		if !c.searched.IsZero() {
			if err := sleep(ctx, min(slowPoll, time.Until(since.Add(readLagBound)))); err != nil {
				return failf(ErrUnfinished, "still making sure that no earlier request made this volume: %w", err)
			}
		}
		r, err := c.volumesByName.read(ctx, c.spec.Name)
		if err != nil {
			return failf(ErrUnfinished, "look for a volume of this name: %w", err)
		}
		live := slices.DeleteFunc(slices.Clone(r.value), func(v Volume) bool {
			return !v.Live() || c.recent.wasDeleted(v.ID)
		})
		if len(live) > 0 {
			// Restores from a backup carry the name too. The original is the oldest.
			oldest := slices.MinFunc(live, func(a, b Volume) int {
				return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
			})
			c.volume = &oldest
			return nil
		}
		c.searched = r.asked
	}
	return nil
}

func (c *creator) awaitUsable(ctx context.Context) (Volume, error) {
	id := c.volume.ID
	r, err := c.volumes.until(ctx, id, func(r reading[Volume]) bool {
		if r.found {
			return r.value.State != VolumeCreating
		}
		return settled(r.asked, c.touched)
	})
	switch {
	case err != nil:
		return Volume{}, fmt.Errorf("volume %s is not available yet: %w", id, err)
	case !r.found || !r.value.Live():
		return Volume{}, errVanished
	case r.value.State == VolumeError:
		return Volume{}, fmt.Errorf("volume %s is in EC2's error state, which is permanent; delete it in EC2 and a retry makes a new one", id)
	}
	if wanted := c.spec.Placement; c.spec.SourceVolumeID == "" && wanted.zone() != r.value.Zone && wanted.zone() != r.value.ZoneID {
		klog.FromContext(ctx).Info("The volume stays in the zone of an earlier request", "volume", id, "zone", r.value.Zone)
	}
	return r.value, nil
}

// satisfiedBy checks a volume that an earlier request may have made.
func (s VolumeSpec) satisfiedBy(v Volume) error {
	var difference string
	switch {
	case v.SizeGiB < s.SizeGiB || s.MaxSizeGiB > 0 && v.SizeGiB > s.MaxSizeGiB:
		difference = fmt.Sprintf("has %d GiB, not %d", v.SizeGiB, s.SizeGiB)
	case s.Type != "" && v.Type != s.Type:
		difference = fmt.Sprintf("is of type %s, not %s", v.Type, s.Type)
	case v.SourceVolumeID != s.SourceVolumeID || s.SourceVolumeID == "" && v.SnapshotID != s.SnapshotID:
		difference = "was made from another source"
	case s.Encrypted && !v.Encrypted:
		difference = "is not encrypted"
	case s.MultiAttach && !v.MultiAttach:
		difference = "does not have Multi-Attach"
	default:
		return nil
	}
	return failf(ErrNameTaken, "volume %s already has this name, and %s; repeat the first request or use another name", v.ID, difference)
}

func (s VolumeSpec) explainVanished(v Volume) error {
	key := cmp.Or(s.KMSKeyID, v.KMSKeyID)
	if key == "" && !s.Encrypted && !v.Encrypted {
		return failf(ErrWrongState, "volume %s was deleted before it could be used; a retry makes a new one", v.ID)
	}
	return failf(ErrWrongState, "EC2 accepted volume %s and then deleted it, as it does when it cannot use the KMS key (%s); "+
		"check that the key exists and is enabled, and that its policy and the controller's role allow "+
		"kms:CreateGrant, kms:Decrypt and kms:GenerateDataKeyWithoutPlaintext", v.ID, cmp.Or(key, "the account's default key for EBS"))
}
