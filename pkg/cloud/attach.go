package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/klog/v2"
)

const (
	// stuckAttach is how long an attachment may be attaching before it is backed out.
	stuckAttach = 90 * time.Second
	maxDrops    = 2
)

type pair struct{ volumeID, instanceID string }

func (p pair) key() string { return p.volumeID + "/" + p.instanceID }

// link is what this client knows about one volume on one instance.
type link struct {
	// touched is the last moment at which the attachment may have been changed: by us, or,
	// before we first saw the pair, by another process.
	touched time.Time
	// receipt is EC2's reply to our attach, until we detach.
	receipt *Attachment
	// attachAccepted and attachLost are when an attach was last accepted, and last went unanswered.
	attachAccepted, attachLost time.Time
	// detachLost is when a detach last went unanswered.
	detachLost time.Time
}

// proves reports whether a read that shows the attachment postdates our last change to it.
func (l *link) proves(a Attachment, asked time.Time) bool {
	// Reads give the time in whole seconds.
	ours := l.receipt != nil && a.Device == l.receipt.Device && !a.Since.Before(l.receipt.Since.Truncate(time.Second))
	return ours || settled(asked, l.touched)
}

func (c *Client) holdLink(ctx context.Context, p pair) (*link, func(), error) {
	l, release, err := c.links.hold(ctx, p.key())
	if err == nil {
		l.touched = cmp.Or(l.touched, time.Now())
	}
	return l, release, err
}

// Attach attaches a volume, waits until it is attached and returns its device name.
func (c *Client) Attach(ctx context.Context, volumeID, instanceID string) (string, error) {
	if !IsVolumeID(volumeID) {
		return "", c.notFound("volume", volumeID)
	}
	p := pair{volumeID, instanceID}
	attachment, err := c.attach(ctx, p)
	if err != nil {
		return "", fmt.Errorf("attach volume %s to instance %s: %w", volumeID, instanceID, err)
	}
	c.recent.add(recentChange{id: volumeID, attached: &attachment})
	return attachment.Device, nil
}

func (c *Client) attach(ctx context.Context, p pair) (Attachment, error) {
	l, release, err := c.holdLink(ctx, p)
	if err != nil {
		return Attachment{}, err
	}
	defer release()
	// The call that lost a detach, or its whole process, may have ended before that could land.
	lastLost := l.detachLost
	if !c.recent.isNew(p.volumeID) {
		lastLost = latest(lastLost, c.started)
	}
	if err := settle(ctx, lastLost); err != nil {
		return Attachment{}, err
	}
	a := &attacher{Client: c, pair: p, link: l}
	var drops int
	for {
		if err := a.request(ctx); err != nil {
			return Attachment{}, err
		}
		r, err := c.volumes.until(ctx, p.volumeID, a.judge)
		own, _ := r.value.AttachmentTo(p.instanceID)
		if err != nil {
			return Attachment{}, a.explainWait(r.value, err)
		}
		switch a.verdict {
		case isAttached:
			return own, nil
		case isRefused:
			return Attachment{}, a.explainRefusal(ctx, r.value)
		case isStuck:
			klog.FromContext(ctx).Info("Warning: backing out a stuck attachment to retry under another name", "device", own.Device)
			a.tried = append(a.tried, own.Device)
			if err := c.detach(ctx, p, l); err != nil {
				return Attachment{}, fmt.Errorf("back out the attachment that is stuck as %s: %w", own.Device, err)
			}
		case isDropped:
			if drops++; drops == maxDrops {
				return Attachment{}, explainDrop(r.value)
			}
		case askAgain, keepWatching:
		}
	}
}

type verdict int

const (
	keepWatching verdict = iota
	isAttached
	isRefused
	isStuck
	// isDropped: EC2 accepted the attach, which then failed or was undone.
	isDropped
	askAgain
)

// attacher is one call of Attach.
type attacher struct {
	*Client
	pair
	*link
	// tried holds the device names that failed during this call.
	tried []string
	// refusal is EC2's answer to the last request, or nil if it accepted.
	refusal  error
	answered time.Time
	// attachingSince is the start of an unbroken run of reads that show attaching.
	attachingSince time.Time
	verdict        verdict
}

// request sends AttachVolume without reading the volume first, for only the reply is
// current. A refusal that the volume's attachments could explain is left in a.refusal.
func (a *attacher) request(ctx context.Context) error {
	for {
		slot, err := a.claimSlot(ctx, a.pair, a.tried)
		if err != nil {
			return err
		}
		lostBefore := a.attachLost
		err = a.send(ctx, slot)
		nameTaken := says(err, "InvalidParameterValue", "already in use")
		a.endClaim(ctx, a.pair, err == nil || a.attachLost != lostBefore, nameTaken)
		a.refusal, a.answered, a.attachingSince = err, time.Now(), time.Time{}
		switch {
		case nameTaken:
			a.tried = append(a.tried, slot.device)
		case err == nil || errors.Is(err, ErrWrongState) || errors.Is(err, ErrExhausted):
			return nil
		default:
			return err
		}
	}
}

func (a *attacher) send(ctx context.Context, slot slot) error {
	in := &ec2.AttachVolumeInput{VolumeId: &a.volumeID, InstanceId: &a.instanceID, Device: &slot.device, EbsCardIndex: slot.card}
	out, err := onceKnown(ctx, a.Client, a.volumeID, func() (*ec2.AttachVolumeOutput, error) {
		return retrying(ctx, func() (*ec2.AttachVolumeOutput, error) {
			out, err := mutate(ctx, a.Client, "AttachVolume", a.ec2.AttachVolume, in)
			if errors.Is(err, ErrUnavailable) {
				a.touched, a.attachLost, a.receipt = time.Now(), time.Now(), nil
			}
			return out, err
		})
	})
	if err != nil {
		return err
	}
	a.touched, a.attachAccepted, a.receipt = time.Now(), time.Now(), nil
	if state := AttachmentState(out.State); state == Attaching || state == Attached {
		a.receipt = &Attachment{Device: aws.ToString(out.Device), Since: aws.ToTime(out.AttachTime)}
	}
	return nil
}

// judge sets the verdict from one read, and reports whether there is one.
func (a *attacher) judge(r reading[Volume]) bool {
	own, isOwn := r.value.AttachmentTo(a.instanceID)
	if own.State != Attaching {
		a.attachingSince = time.Time{}
	}
	if isOwn {
		a.verdict = a.judgeOwn(own, r.asked)
	} else {
		a.verdict = a.judgeAbsent(r)
	}
	return a.verdict != keepWatching
}

func (a *attacher) judgeOwn(own Attachment, asked time.Time) verdict {
	switch {
	case !a.proves(own, asked):
	case own.State == Attached:
		return isAttached
	case own.State == Attaching:
		a.attachingSince = cmp.Or(a.attachingSince, asked)
		// One stale read must not detach a volume that has since attached and is in use.
		if asked.Sub(cmp.Or(own.Since, a.attachingSince)) > stuckAttach && settled(asked, a.attachingSince) {
			return isStuck
		}
	default:
		a.receipt, a.touched = nil, time.Now() // it is leaving, and older reads still show it attached
	}
	return keepWatching
}

func (a *attacher) judgeAbsent(r reading[Volume]) verdict {
	if a.refusal == nil {
		if settled(r.asked, a.answered) {
			return isDropped
		}
		return keepWatching
	}
	holder, held := otherHolder(r.value, a.instanceID)
	inUse := hasCode(a.refusal, "VolumeInUse", "IncorrectState")
	switch {
	case inUse && held && holder.State == Detaching:
		return keepWatching
	case inUse && r.asked.Sub(a.answered) < slowPoll:
		return keepWatching // reads may not show the cause yet, or a detach that has just begun
	case inUse && r.found && r.value.State == VolumeCreating,
		!held && hasCode(a.refusal, "VolumeInUse"),
		inUse && !held && r.asked.Sub(a.answered) > 2*slowPoll:
		return askAgain
	case !settled(r.asked, latest(a.attachAccepted, a.attachLost)):
		return keepWatching // our own earlier attach may be the cause
	}
	return isRefused
}

// otherHolder returns an attachment to another instance, preferring one that is leaving.
func otherHolder(v Volume, instanceID string) (holder Attachment, held bool) {
	for _, a := range v.Attachments {
		if a.InstanceID != instanceID && (!held || a.State == Detaching) {
			holder, held = a, true
		}
	}
	return holder, held
}
