package cloud

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// Instance reads one instance. A live instance can be unknown to EC2 just after launch.
func (c *Client) Instance(ctx context.Context, id string) (Instance, error) {
	instances, err := c.instances.readAll(ctx, []string{id})
	if errors.Is(err, ErrUnavailable) {
		// The shared read may have failed for another caller's instance.
		instances, err = c.Instances(ctx, []string{id})
	}
	instance, found := instances[id]
	if err == nil && !found {
		err = c.notFound("instance", id)
	}
	return instance, err
}

// Instances reads those of the instances that EC2 knows. It shares no request with other
// callers, because one instance in an impaired zone fails a whole request.
func (c *Client) Instances(ctx context.Context, ids []string) (map[string]Instance, error) {
	instances := map[string]Instance{}
	for batch := range slices.Chunk(ids, maxBatch) {
		found, err := c.describeInstances(ctx, batch)
		if err != nil {
			return nil, err
		}
		maps.Copy(instances, found)
	}
	return instances, nil
}

// describeInstances lists IDs: a filter is slow in a large account, and fails for every
// zone while one is impaired.
func (c *Client) describeInstances(ctx context.Context, ids []string) (map[string]Instance, error) {
	instances := map[string]Instance{}
	err := skippingMissing(ids, "i-", func(ids []string) error {
		return eachPage(func(token *string) (*string, error) {
			out, err := call(ctx, c, "DescribeInstances", c.ec2.DescribeInstances,
				&ec2.DescribeInstancesInput{InstanceIds: ids, NextToken: token})
			if err != nil {
				return nil, err
			}
			for _, reservation := range out.Reservations {
				for _, i := range reservation.Instances {
					instances[aws.ToString(i.InstanceId)] = instanceFrom(i)
				}
			}
			return out.NextToken, nil
		})
	})
	return instances, err
}

func instanceFrom(i types.Instance) Instance {
	instance := Instance{
		ID:                aws.ToString(i.InstanceId),
		Type:              string(i.InstanceType),
		RootDevice:        aws.ToString(i.RootDeviceName),
		NetworkInterfaces: len(i.NetworkInterfaces),
		Tags:              tagsFrom(i.Tags),
	}
	if i.State != nil {
		instance.State = InstanceState(i.State.Name)
	}
	if i.Placement != nil {
		instance.Zone = aws.ToString(i.Placement.AvailabilityZone)
	}
	for _, mapping := range i.BlockDeviceMappings {
		if ebs := mapping.Ebs; ebs != nil && ebs.Status != types.AttachmentStatusDetached {
			instance.Attachments = append(instance.Attachments, Attachment{
				VolumeID:   aws.ToString(ebs.VolumeId),
				InstanceID: instance.ID,
				Device:     aws.ToString(mapping.DeviceName),
				State:      AttachmentState(ebs.Status),
				Since:      aws.ToTime(ebs.AttachTime),
				Card:       aws.ToInt32(ebs.EbsCardIndex),
			})
		}
	}
	return instance
}

// InstanceType reads an instance type's limits, which are remembered.
func (c *Client) InstanceType(ctx context.Context, name string) (InstanceType, error) {
	known, release, err := c.instanceTypes.hold(ctx, name)
	if err != nil {
		return InstanceType{}, err
	}
	defer release()
	if known.Name != "" {
		return *known, nil
	}
	out, err := call(ctx, c, "DescribeInstanceTypes", c.ec2.DescribeInstanceTypes,
		&ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{types.InstanceType(name)}})
	if err != nil {
		return InstanceType{}, err
	}
	if len(out.InstanceTypes) == 0 || out.InstanceTypes[0].EbsInfo == nil {
		return InstanceType{}, c.notFound("instance type", name)
	}
	ebs := out.InstanceTypes[0].EbsInfo
	*known = InstanceType{
		Name:           name,
		MaxAttachments: aws.ToInt32(ebs.MaximumEbsAttachments),
		SharedLimit:    ebs.AttachmentLimitType != types.AttachmentLimitTypeDedicated,
		Cards:          max(aws.ToInt32(ebs.MaximumEbsCards), 1),
	}
	return *known, nil
}

// Zones lists the region's zones in order of name.
func (c *Client) Zones(ctx context.Context) ([]Zone, error) {
	out, err := call(ctx, c, "DescribeAvailabilityZones", c.ec2.DescribeAvailabilityZones, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return nil, err
	}
	var zones []Zone
	for _, z := range out.AvailabilityZones {
		zones = append(zones, Zone{Name: aws.ToString(z.ZoneName), ID: aws.ToString(z.ZoneId)})
	}
	slices.SortFunc(zones, func(a, b Zone) int { return strings.Compare(a.Name, b.Name) })
	return zones, nil
}
