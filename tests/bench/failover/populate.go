package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ebs-plugin/ebs-plugin/tests/cluster"
)

// drainingNode is cordoned, so that the pre-stop hook has something to wait for.
const drainingNode = 0

func nodeName(i int) string {
	return fmt.Sprintf("ip-10-0-%d-%d.us-east-1.compute.internal", i/256, i%256)
}
func instanceID(i int) string { return fmt.Sprintf("i-%017x", i) }

// populate makes a healthy cluster's objects, at their usual sizes.
func populate(ctx context.Context, config *rest.Config, nodes, perNode int) error {
	config = rest.CopyConfig(config)
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range nodes {
		group.Go(func() error { return createNode(ctx, client, i, perNode) })
	}
	return group.Wait()
}

func createNode(ctx context.Context, client kubernetes.Interface, i, volumes int) error {
	node := newNode(i)
	for v := range volumes {
		id := fmt.Sprintf("vol-%017x", i*volumes+v)
		mark := corev1.UniqueVolumeName("kubernetes.io/csi/" + cluster.DriverName + "^" + id)
		node.Status.VolumesInUse = append(node.Status.VolumesInUse, mark)
		node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: mark})
		if err := createAttachment(ctx, client, i, id); err != nil {
			return err
		}
	}
	if _, err := client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return err
	}
	// No kubelet renews the Lease, so it is made to last.
	_, err := client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &node.Name, RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(math.MaxUint16))},
	}, metav1.CreateOptions{})
	return err
}

func newNode(i int) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:        nodeName(i),
			Labels:      map[string]string{corev1.LabelHostname: nodeName(i), corev1.LabelTopologyZone: cluster.ZoneA},
			Annotations: map[string]string{"csi.volume.kubernetes.io/nodeid": fmt.Sprintf("{%q:%q}", cluster.DriverName, instanceID(i))},
		},
		Spec:   corev1.NodeSpec{ProviderID: "aws:///" + cluster.ZoneA + "/" + instanceID(i), Unschedulable: i == drainingNode},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	const labels, images = 25, 50 // a kubelet reports at most 50 images
	for l := range labels {
		node.Labels[fmt.Sprint("example.com/label-", l)] = "some-value"
	}
	for image := range images {
		name := fmt.Sprint("registry.example.com/team/image-", image)
		node.Status.Images = append(node.Status.Images,
			corev1.ContainerImage{Names: []string{name + ":v1.2.3", fmt.Sprintf("%s@sha256:%x", name, sha256.Sum256([]byte(name)))}})
	}
	return node
}

func createAttachment(ctx context.Context, client kubernetes.Interface, node int, volumeID string) error {
	hash := sha256.Sum256([]byte(volumeID))
	attachments := client.StorageV1().VolumeAttachments()
	va, err := attachments.Create(ctx, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name:        fmt.Sprintf("csi-%x", hash),
			Annotations: map[string]string{"csi.alpha.kubernetes.io/node-id": instanceID(node)},
			Finalizers:  []string{"external-attacher/ebs-csi-aws-com"},
		},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: cluster.DriverName,
			NodeName: nodeName(node),
			Source:   storagev1.VolumeAttachmentSource{PersistentVolumeName: new(fmt.Sprintf("pvc-%x", hash[:18]))},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	va.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"devicePath": "/dev/xvdaa"}}
	_, err = attachments.UpdateStatus(ctx, va, metav1.UpdateOptions{})
	return err
}
