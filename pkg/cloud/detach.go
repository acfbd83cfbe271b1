package cloud

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// Detach returns once the volume is not attached to the instance. It never forces.
func (c *Client) Detach(ctx context.Context, volumeID, instanceID string) error {
	if !IsVolumeID(volumeID) || !wellFormed(instanceID, "i-") {
		return nil
	}
	p := pair{volumeID, instanceID}
	l, release, err := c.holdLink(ctx, p)
	if err == nil {
		defer release()
		err = c.detach(ctx, p, l)
	}
	if err != nil {
		return fmt.Errorf("detach volume %s from instance %s: %w", volumeID, instanceID, err)
	}
	return nil
}

func (c *Client) detach(ctx context.Context, p pair, l *link) error {
	// A lasting refusal must not use up the account's DetachVolume requests.
	for patience := slowPoll; ; patience = min(2*patience, time.Minute) {
		detached, err := c.tryDetach(ctx, p, l, patience)
		if err != nil {
			return err
		}
		if detached {
			c.freeSlot(ctx, p)
			c.metrics.detaches.finished(p)
			c.recent.add(recentChange{id: p.volumeID, detachedFrom: p.instanceID})
			// A detach that went unanswered may yet land, and must not meet the next attachment.
			return settle(ctx, l.detachLost)
		}
	}
}

// tryDetach sends one DetachVolume and follows it up. It reports false when only another
// request can tell whether the volume has left.
func (c *Client) tryDetach(ctx context.Context, p pair, l *link, patience time.Duration) (bool, error) {
	// An attach that went unanswered, or that an earlier process sent, may yet land.
	lastLost := l.attachLost
	if !c.recent.isNew(p.volumeID) {
		lastLost = latest(lastLost, c.started)
	}
	asked := time.Now()
	out, err := c.sendDetach(ctx, p, l)
	switch {
	case hasCode(err, "InvalidAttachment.NotFound", "InvalidVolume.NotFound", "InvalidVolumeID.Malformed"),
		says(err, "IncorrectState", "in the 'available' state"):
		if settled(asked, lastLost) {
			return true, nil
		}
		return false, settle(ctx, lastLost)
	case err == nil:
		began := latest(l.attachAccepted, lastLost)
		if out.AttachTime == nil {
			began = time.Now()
		}
		return c.awaitDetached(ctx, p, latest(began, aws.ToTime(out.AttachTime)), max(patience, readLagBound))
	case hasCode(err, "IncorrectState", "IncorrectInstanceState") || errors.Is(err, ErrNotFound):
		// It may be attaching, detaching already, or gone with its instance.
		detached, waitErr := c.awaitDetached(ctx, p, latest(l.attachAccepted, lastLost), patience)
		if waitErr == nil && !detached {
			waitErr = sleep(ctx, time.Until(asked.Add(slowPoll)))
		}
		if waitErr != nil {
			return false, fmt.Errorf("%s; since then: %w", err.Error(), waitErr)
		}
		return detached, nil
	case hasCode(err, "UnauthorizedOperation"):
		// IAM cannot match the tags of a volume or instance that is gone.
		if c.readsAsDetached(ctx, p, latest(l.touched, lastLost)) {
			return true, nil
		}
	}
	return false, err
}

func (c *Client) sendDetach(ctx context.Context, p pair, l *link) (*ec2.DetachVolumeOutput, error) {
	in := &ec2.DetachVolumeInput{VolumeId: &p.volumeID, InstanceId: &p.instanceID}
	return onceKnown(ctx, c, p.volumeID, func() (*ec2.DetachVolumeOutput, error) {
		return retrying(ctx, func() (*ec2.DetachVolumeOutput, error) {
			out, err := mutate(ctx, c, "DetachVolume", c.ec2.DetachVolume, in)
			if errors.Is(err, ErrUnavailable) {
				l.detachLost = time.Now()
			}
			if !errors.Is(err, ErrDenied) {
				l.touched, l.receipt = time.Now(), nil
			}
			return out, err
		})
	})
}

// awaitDetached watches the attachment go. A read without it proves nothing if it could
// predate the attach, which began by attachBegan. It stops watching if no detach shows
// within patience.
func (c *Client) awaitDetached(ctx context.Context, p pair, attachBegan time.Time, patience time.Duration) (bool, error) {
	answered := time.Now()
	r, err := c.volumes.until(ctx, p.volumeID, func(r reading[Volume]) bool {
		a, ok := r.value.AttachmentTo(p.instanceID)
		if !ok {
			return true
		}
		c.metrics.detaches.waiting(p, a.State)
		return a.State != Detaching && a.State != Busy && r.asked.Sub(answered) >= patience
	})
	a, stillThere := r.value.AttachmentTo(p.instanceID)
	if err != nil && stillThere {
		return false, fmt.Errorf("EC2 last showed the volume %s; %s: %w", a.State, detachAdvice(a), err)
	}
	return err == nil && !stillThere && settled(r.asked, attachBegan), err
}

func detachAdvice(a Attachment) string {
	if a.State == Busy || a.State == Detaching {
		return a.nextStep() + " (the driver never forces a detach)"
	}
	return "a retry asks again"
}

func (c *Client) readsAsDetached(ctx context.Context, p pair, since time.Time) bool {
	var attached bool
	_, err := c.volumes.until(ctx, p.volumeID, func(r reading[Volume]) bool {
		_, attached = r.value.AttachmentTo(p.instanceID)
		return attached || settled(r.asked, since)
	})
	return err == nil && !attached
}
