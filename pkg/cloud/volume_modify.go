package cloud

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// ModifyVolume applies a change and returns once the new size is usable. EBS allows few
// modifications a day, so it makes none that would change nothing.
func (c *Client) ModifyVolume(ctx context.Context, id string, change Change) (Volume, error) {
	changed, release, err := c.changes.hold(ctx, id)
	if err == nil {
		defer release()
		var volume Volume
		if volume, err = retrying(ctx, func() (Volume, error) { return c.modify(ctx, id, change, changed) }); err == nil {
			return volume, nil
		}
	}
	return Volume{}, fmt.Errorf("modify volume %s: %w", id, err)
}

// modify decides from reads, so it first waits until they cover the last change: this
// client's, or one that the process before it made.
func (c *Client) modify(ctx context.Context, id string, change Change, changed *time.Time) (Volume, error) {
	if err := settle(ctx, latest(*changed, c.started)); err != nil {
		return Volume{}, err
	}
	volume, err := c.Volume(ctx, id)
	if err != nil {
		return Volume{}, err
	}
	last, _, err := c.LastModification(ctx, id)
	if err != nil {
		return Volume{}, err
	}
	if last.State == ModificationModifying {
		if last, err = c.awaitModification(ctx, last); err != nil {
			return Volume{}, err
		}
		volume = volume.withShape(last.Target)
	}
	tags := change.retag(volume.Tags)
	target, err := change.target(ctx, volume.shape(), tags)
	if err != nil {
		return Volume{}, err
	}
	if err := c.retag(ctx, volume, tags, changed); err != nil {
		return Volume{}, err
	}
	volume.Tags = tags
	if target == volume.shape() {
		return volume, nil
	}
	accepted, err := c.sendModify(ctx, volume, target)
	if err == nil || errors.Is(err, ErrUnavailable) {
		*changed = time.Now()
	}
	if hasCode(err, "IncorrectModificationState") {
		return Volume{}, fmt.Errorf("%s: %w", last.explainWait(), err)
	}
	if err != nil {
		return Volume{}, err
	}
	if _, err := c.awaitModification(ctx, accepted); err != nil {
		return Volume{}, err
	}
	return volume.withShape(accepted.Target), nil
}

func (c *Client) retag(ctx context.Context, volume Volume, wanted Tags, changed *time.Time) error {
	var remove []types.Tag
	for _, key := range slices.Sorted(maps.Keys(volume.Tags)) {
		if _, keep := wanted[key]; !keep {
			remove = append(remove, types.Tag{Key: aws.String(key)})
		}
	}
	set := maps.Clone(wanted)
	maps.DeleteFunc(set, func(key, value string) bool {
		old, ok := volume.Tags[key]
		return ok && old == value
	})
	if len(remove) == 0 && len(set) == 0 {
		return nil
	}
	defer func() { *changed = time.Now() }()
	resources := []string{volume.ID}
	var err error
	if len(remove) > 0 {
		_, err = call(ctx, c, "DeleteTags", c.ec2.DeleteTags, &ec2.DeleteTagsInput{Resources: resources, Tags: remove})
	}
	if err == nil && len(set) > 0 {
		_, err = call(ctx, c, "CreateTags", c.ec2.CreateTags, &ec2.CreateTagsInput{Resources: resources, Tags: set.list()})
	}
	return err
}

func (c *Client) sendModify(ctx context.Context, volume Volume, target Shape) (Modification, error) {
	in := &ec2.ModifyVolumeInput{VolumeId: &volume.ID}
	if target.SizeGiB != volume.SizeGiB {
		in.Size = &target.SizeGiB
	}
	// With a new type, EC2's defaults for what is left out are not reliably documented.
	newType := target.Type != volume.Type
	if newType {
		in.VolumeType = types.VolumeType(target.Type)
	}
	if newType || target.Throughput != volume.Throughput {
		in.Throughput = optional(target.Throughput)
	}
	out, err := withinLocalIOPS(ctx, target.IOPS, func(iops int32) (*ec2.ModifyVolumeOutput, error) {
		if in.Iops = nil; newType || iops != volume.IOPS {
			in.Iops = optional(iops)
		}
		if !newType && in.Size == nil && in.Throughput == nil && in.Iops == nil {
			return nil, errNothingLeft
		}
		return mutate(ctx, c, "ModifyVolume", c.ec2.ModifyVolume, in)
	})
	switch {
	case errors.Is(err, errNothingLeft):
		return Modification{State: ModificationCompleted, Target: volume.shape()}, nil
	case err != nil:
		return Modification{}, err
	case out.VolumeModification == nil:
		return Modification{}, failf(ErrUnavailable, "EC2 ModifyVolume succeeded but described no modification")
	}
	return modificationFrom(*out.VolumeModification), nil
}

// errNothingLeft: the volume already has the most IOPS that EC2 allows where it is.
var errNothingLeft = errors.New("nothing is left to modify")
