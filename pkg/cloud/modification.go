package cloud

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// LastModification reads a volume's latest modification, if it has had one.
func (c *Client) LastModification(ctx context.Context, volumeID string) (Modification, bool, error) {
	r, err := c.modifications.read(ctx, volumeID)
	return r.value, r.found, err
}

// awaitModification waits until a modification has taken effect. Reads may still show the one before.
func (c *Client) awaitModification(ctx context.Context, m Modification) (Modification, error) {
	if m.State == ModificationModifying {
		began := time.Now()
		r, err := c.modifications.until(ctx, m.VolumeID, func(r reading[Modification]) bool {
			same := r.value.Target == m.Target && !r.value.Started.Before(m.Started.Truncate(time.Second))
			return r.found && r.value.State != ModificationModifying && (same || settled(r.asked, began))
		})
		if err != nil {
			return m, fmt.Errorf("EC2 is still applying the change; a retry goes on waiting: %w", err)
		}
		m = r.value
	}
	if m.State == ModificationFailed {
		return m, fmt.Errorf("EC2 failed to apply the change (%s); a retry asks again", cmp.Or(m.Message, "no reason given"))
	}
	return m, nil
}

// explainWait says when the volume can be modified again.
func (m Modification) explainWait() string {
	const rule = "EBS takes the next change only once the last has completed"
	if m.State != ModificationOptimizing {
		return rule + ", and at most four in 24 hours"
	}
	// AWS gives about six hours for each TiB.
	total := 6 * time.Hour / 1024 * time.Duration(m.Target.SizeGiB)
	if m.Percent > 0 {
		total = time.Since(m.Started) / time.Duration(m.Percent) * 100
	}
	end := latest(m.Started.Add(total), time.Now().Add(time.Minute))
	return fmt.Sprintf("%s; that one is %d%% done, so the next attempt should work at about %s",
		rule, m.Percent, end.UTC().Truncate(time.Minute).Format(time.RFC3339))
}

// describeModifications uses a filter, since a list of IDs fails on a volume never modified.
func (c *Client) describeModifications(ctx context.Context, ids []string) (map[string]Modification, error) {
	found := map[string]Modification{}
	err := eachPage(func(token *string) (*string, error) {
		out, err := call(ctx, c, "DescribeVolumesModifications", c.ec2.DescribeVolumesModifications,
			&ec2.DescribeVolumesModificationsInput{
				Filters: []types.Filter{exactly("volume-id", ids...)}, NextToken: token,
			})
		if err != nil {
			return nil, err
		}
		for _, m := range out.VolumesModifications {
			found[aws.ToString(m.VolumeId)] = modificationFrom(m)
		}
		return out.NextToken, nil
	})
	return found, err
}

func modificationFrom(m types.VolumeModification) Modification {
	return Modification{
		VolumeID: aws.ToString(m.VolumeId),
		State:    ModificationState(m.ModificationState),
		Message:  aws.ToString(m.StatusMessage),
		Percent:  aws.ToInt64(m.Progress),
		Started:  aws.ToTime(m.StartTime),
		Target: Shape{
			Type:       VolumeType(m.TargetVolumeType),
			SizeGiB:    aws.ToInt32(m.TargetSize),
			IOPS:       aws.ToInt32(m.TargetIops),
			Throughput: aws.ToInt32(m.TargetThroughput),
		},
	}
}
