package cloud

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// DeleteVolume deletes a volume that is not attached. One that is already gone is no error.
func (c *Client) DeleteVolume(ctx context.Context, id string) error {
	if !IsVolumeID(id) {
		return nil
	}
	if err := c.deleteVolume(ctx, id); err != nil {
		return fmt.Errorf("delete volume %s: %w", id, err)
	}
	c.recent.add(recentChange{id: id, deleted: true})
	return nil
}

func (c *Client) deleteVolume(ctx context.Context, id string) error {
	_, err := onceKnown(ctx, c, id, func() (*ec2.DeleteVolumeOutput, error) {
		return call(ctx, c, "DeleteVolume", c.ec2.DeleteVolume, &ec2.DeleteVolumeInput{VolumeId: &id})
	})
	switch {
	case errors.Is(err, ErrNotFound):
		return nil
	case hasCode(err, "VolumeInUse"):
		if volume, readErr := c.Volume(ctx, id); readErr == nil && len(volume.Attachments) > 0 {
			return fmt.Errorf("%s; it can be deleted once detached: %w", c.describeHolder(ctx, volume.Attachments[0]), err)
		}
	case hasCode(err, "IncorrectState", "UnauthorizedOperation"):
		// Both also come for a volume that is gone or going: IAM cannot match the tags of that.
		if c.recent.wasDeleted(id) || c.isGoing(ctx, id) {
			return nil
		}
	}
	return err
}

func (c *Client) isGoing(ctx context.Context, id string) bool {
	refused := time.Now()
	r, err := c.volumes.until(ctx, id, func(r reading[Volume]) bool {
		return r.found && !r.value.Live() || settled(r.asked, refused)
	})
	return err == nil && (!r.found || !r.value.Live())
}
