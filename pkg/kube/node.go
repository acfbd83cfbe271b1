package kube

import (
	"cmp"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/csi-translation-lib/plugins"
)

// The usual form is aws:///zone/i-…; some installers write s.i-… or the bare ID. A HyperPod ID
// ends in "-i-…" and names an instance of another account, so it does not match.
var providerInstanceID = regexp.MustCompile(`^(?:aws://.*/)?(?:s\.)?(i-[0-9a-z]+)$`)

// InstanceID returns the EC2 instance that a Node's provider ID names. It reports false for a
// Node that has none yet, and for one that is no EC2 instance, such as a Fargate or hybrid node.
func InstanceID(node *corev1.Node) (string, bool) {
	match := providerInstanceID.FindStringSubmatch(node.Spec.ProviderID)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// Zone returns the availability zone in a Node's labels, or "" if they name none.
func Zone(node *corev1.Node) string {
	return cmp.Or(
		node.Labels[corev1.LabelTopologyZone],
		node.Labels[plugins.AWSEBSTopologyKey],
		node.Labels[corev1.LabelFailureDomainBetaZone],
	)
}

// Ready reports whether a Node's Ready condition is true.
func Ready(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}
