package cloud

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

type operation[In, Out any] func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)

// actions is every EC2 call that the driver makes. Holding the SDK's client instead would
// make the linker keep its hundreds of other actions, a third of the binary.
type actions struct {
	AttachVolume                 operation[ec2.AttachVolumeInput, ec2.AttachVolumeOutput]
	CopyVolumes                  operation[ec2.CopyVolumesInput, ec2.CopyVolumesOutput]
	CreateSnapshot               operation[ec2.CreateSnapshotInput, ec2.CreateSnapshotOutput]
	CreateTags                   operation[ec2.CreateTagsInput, ec2.CreateTagsOutput]
	CreateVolume                 operation[ec2.CreateVolumeInput, ec2.CreateVolumeOutput]
	DeleteSnapshot               operation[ec2.DeleteSnapshotInput, ec2.DeleteSnapshotOutput]
	DeleteTags                   operation[ec2.DeleteTagsInput, ec2.DeleteTagsOutput]
	DeleteVolume                 operation[ec2.DeleteVolumeInput, ec2.DeleteVolumeOutput]
	DescribeAvailabilityZones    operation[ec2.DescribeAvailabilityZonesInput, ec2.DescribeAvailabilityZonesOutput]
	DescribeInstanceTypes        operation[ec2.DescribeInstanceTypesInput, ec2.DescribeInstanceTypesOutput]
	DescribeInstances            operation[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput]
	DescribeSnapshots            operation[ec2.DescribeSnapshotsInput, ec2.DescribeSnapshotsOutput]
	DescribeVolumeStatus         operation[ec2.DescribeVolumeStatusInput, ec2.DescribeVolumeStatusOutput]
	DescribeVolumes              operation[ec2.DescribeVolumesInput, ec2.DescribeVolumesOutput]
	DescribeVolumesModifications operation[ec2.DescribeVolumesModificationsInput, ec2.DescribeVolumesModificationsOutput]
	DetachVolume                 operation[ec2.DetachVolumeInput, ec2.DetachVolumeOutput]
	EnableFastSnapshotRestores   operation[ec2.EnableFastSnapshotRestoresInput, ec2.EnableFastSnapshotRestoresOutput]
	LockSnapshot                 operation[ec2.LockSnapshotInput, ec2.LockSnapshotOutput]
	ModifyVolume                 operation[ec2.ModifyVolumeInput, ec2.ModifyVolumeOutput]
}

func actionsOf(client *ec2.Client) *actions {
	return &actions{
		AttachVolume:                 client.AttachVolume,
		CopyVolumes:                  client.CopyVolumes,
		CreateSnapshot:               client.CreateSnapshot,
		CreateTags:                   client.CreateTags,
		CreateVolume:                 client.CreateVolume,
		DeleteSnapshot:               client.DeleteSnapshot,
		DeleteTags:                   client.DeleteTags,
		DeleteVolume:                 client.DeleteVolume,
		DescribeAvailabilityZones:    client.DescribeAvailabilityZones,
		DescribeInstanceTypes:        client.DescribeInstanceTypes,
		DescribeInstances:            client.DescribeInstances,
		DescribeSnapshots:            client.DescribeSnapshots,
		DescribeVolumeStatus:         client.DescribeVolumeStatus,
		DescribeVolumes:              client.DescribeVolumes,
		DescribeVolumesModifications: client.DescribeVolumesModifications,
		DetachVolume:                 client.DetachVolume,
		EnableFastSnapshotRestores:   client.EnableFastSnapshotRestores,
		LockSnapshot:                 client.LockSnapshot,
		ModifyVolume:                 client.ModifyVolume,
	}
}
