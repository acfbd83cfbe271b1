package cloud

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// statusLag is how stale AWS says that DescribeVolumeStatus can be.
const statusLag = 5 * time.Minute

// initialization is how far EBS is in filling a volume from its source.
type initialization struct {
	// state is empty until EC2 reports one.
	state   string
	percent int64
}

// AwaitInitialized waits until a restored or cloned volume has all of its blocks.
func (c *Client) AwaitInitialized(ctx context.Context, volumeID string) error {
	volume, err := c.Volume(ctx, volumeID)
	if err != nil || volume.SnapshotID == "" && volume.SourceVolumeID == "" {
		return err
	}
	r, err := c.initializations.until(ctx, volumeID, func(r reading[initialization]) bool {
		if r.value.state == "" {
			return r.asked.Sub(volume.Created) > statusLag
		}
		return r.value.state != "initializing"
	})
	if err != nil {
		return fmt.Errorf("volume %s is attached but only %d%% initialized, and its class sets blockAttachUntilInitialized; a retry goes on waiting: %w",
			volumeID, r.value.percent, err)
	}
	return nil
}

func (c *Client) describeInitializations(ctx context.Context, ids []string) (map[string]initialization, error) {
	found := map[string]initialization{}
	err := skippingMissing(ids, "vol-", func(ids []string) error {
		return eachPage(func(token *string) (*string, error) {
			out, err := call(ctx, c, "DescribeVolumeStatus", c.ec2.DescribeVolumeStatus,
				&ec2.DescribeVolumeStatusInput{VolumeIds: ids, NextToken: token})
			if err != nil {
				return nil, err
			}
			for _, status := range out.VolumeStatuses {
				found[aws.ToString(status.VolumeId)] = initializationFrom(status)
			}
			return out.NextToken, nil
		})
	})
	return found, err
}

func initializationFrom(status types.VolumeStatusItem) initialization {
	var i initialization
	if status.InitializationStatusDetails != nil {
		i.percent = aws.ToInt64(status.InitializationStatusDetails.Progress)
	}
	if status.VolumeStatus != nil {
		for _, detail := range status.VolumeStatus.Details {
			if detail.Name == types.VolumeStatusNameInitializationState {
				i.state = aws.ToString(detail.Status)
			}
		}
	}
	return i
}
