package session

import (
	"context"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebs-plugin/ebs-plugin/pkg/cloud"
	"github.com/ebs-plugin/ebs-plugin/pkg/kube"
)

// Nodes lists the cluster's nodes.
func (s *Session) Nodes(ctx context.Context) ([]corev1.Node, error) {
	list, err := s.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the nodes: %w", err)
	}
	return list.Items, nil
}

// EC2 returns a client whose credentials work and lead to the account of the nodes. Seen from
// another account, every volume would seem to be gone, and someone else's would seem unused.
func (s *Session) EC2(ctx context.Context, nodes []corev1.Node) (*cloud.Client, error) {
	client, err := s.UncheckedEC2(ctx, nodes)
	if err != nil {
		return nil, err
	}
	if _, err := client.CredentialSource(ctx); err != nil {
		return nil, err
	}
	if err := CheckAccount(ctx, client, nodes); err != nil {
		return nil, err
	}
	return client, nil
}

// UncheckedEC2 returns a client for the nodes' region, and makes no call.
func (s *Session) UncheckedEC2(ctx context.Context, nodes []corev1.Node) (*cloud.Client, error) {
	region := s.flags.region
	for i := 0; region == "" && i < len(nodes); i++ {
		if _, ok := kube.InstanceID(&nodes[i]); ok {
			region = nodes[i].Labels[corev1.LabelTopologyRegion]
		}
	}
	return cloud.New(ctx, cloud.Options{Region: region, Endpoint: os.Getenv("AWS_EC2_ENDPOINT"), Version: "ops"})
}

// CheckAccount fails if there are nodes on EC2 and the client sees none of them.
func CheckAccount(ctx context.Context, client *cloud.Client, nodes []corev1.Node) error {
	ids := InstanceIDs(nodes)
	if len(ids) == 0 {
		return nil
	}
	instances, err := client.Instances(ctx, ids)
	if err == nil && len(instances) == 0 {
		err = fmt.Errorf("EC2 knows none of this cluster's instances in %s, so the credentials or the region are not the cluster's; "+
			"set AWS_PROFILE or --region", client.Region())
	}
	return err
}

// InstanceIDs returns the instances of those nodes that run on EC2.
func InstanceIDs(nodes []corev1.Node) []string {
	var ids []string
	for i := range nodes {
		if id, ok := kube.InstanceID(&nodes[i]); ok {
			ids = append(ids, id)
		}
	}
	return ids
}
