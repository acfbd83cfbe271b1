package volumes_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebs-plugin/ebs-plugin/tests/cluster"
)

// writeThenMove writes through a pod on one node and reads through a pod on another, then deletes both.
func writeThenMove(t *testing.T, ns *cluster.Namespace, claim string) {
	t.Helper()
	first := run(ns, "first", []string{claim}, cluster.OnNodes("node-1"))
	sums := ns.Write(first)
	assert.True(t, volume(t, ns.VolumeID(claim)).AttachedTo(c.Node("node-1").InstanceID))
	ns.DeletePod(first)

	second := run(ns, "second", []string{claim}, cluster.OnNodes("node-2"))
	ns.Verify(second, sums)
	ns.DeletePod(second)
	awaitDetached(t, ns, claim)
}

func volumeModes() map[string][]cluster.ClaimOption {
	return map[string][]cluster.ClaimOption{"filesystem": nil, "block": {cluster.Block}}
}

func TestDynamicVolumeKeepsItsDataAndGoesWithItsClaim(t *testing.T) {
	t.Parallel()
	for mode, opts := range volumeModes() {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			ns := c.Namespace(t)
			claim := ns.Claim("data", opts...)
			writeThenMove(t, ns, claim)

			made := volume(t, ns.VolumeID(claim))
			assert.Equal(t, "gp3", made.Type)
			assert.True(t, made.Encrypted)
			assert.Equal(t, ns.Name, made.Tags["kubernetes.io/created-for/pvc/namespace"])

			pv := ns.Volume(claim).Name
			ns.Kubectl("delete", "pvc", claim)
			awaitDeleted(t, made.ID)
			ns.Kubectl("wait", "--for=delete", "--timeout="+cluster.Patience.String(), "pv/"+pv)
		})
	}
}

func TestStaticVolumeKeepsItsDataAndOutlivesItsClaim(t *testing.T) {
	t.Parallel()
	for mode, opts := range volumeModes() {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			ns := c.Namespace(t)
			id := c.NewVolume(t, cluster.ZoneB)
			claim := ns.StaticClaim("data", id, cluster.ZoneB, opts...)
			writeThenMove(t, ns, claim)

			pv := ns.Volume(claim).Name
			ns.Kubectl("delete", "pvc/"+claim, "pv/"+pv)
			assert.Equal(t, "available", volume(t, id).State)
		})
	}
}

func TestInTreeVolumeKeepsItsData(t *testing.T) {
	t.Parallel()
	ns := c.Namespace(t)
	writeThenMove(t, ns, ns.InTreeClaim("data", c.NewVolume(t, cluster.ZoneB), cluster.ZoneB))
}

func TestImmediateClaimsLandInTheOnlyZoneWithNodes(t *testing.T) {
	elsewhere := c.Node("node-3")
	elsewhere.Remove(t)
	t.Cleanup(func() { elsewhere.Replace(t) })
	c.Kubectl(t, "wait", "--for=delete", "--timeout="+cluster.Patience.String(), "csinode/"+elsewhere.Name)

	ns := c.Namespace(t)
	claims := ns.Claims("data", 20, cluster.InClass(c.StorageClass(t, cluster.Immediate)))
	for _, claim := range claims {
		assert.Equal(t, cluster.ZoneB, volume(t, ns.VolumeID(claim)).Zone, claim)
	}
	ns.Write(run(ns, "app", claims[:1]))
}

func TestPodWithThreeClaimsGetsThemInItsZone(t *testing.T) {
	t.Parallel()
	ns := c.Namespace(t)
	claims := ns.Claims("data", 3)
	pod := run(ns, "first", claims)
	sums := ns.Write(pod)
	require.Len(t, sums, 3)
	for _, claim := range claims {
		assert.Equal(t, c.Node(pod.Spec.NodeName).Zone, volume(t, ns.VolumeID(claim)).Zone, claim)
	}
	ns.DeletePod(pod)
	ns.Verify(run(ns, "second", claims), sums)
}

func TestStatefulSetWithAntiAffinitySpansBothZones(t *testing.T) {
	t.Parallel()
	ns := c.Namespace(t)
	ns.StatefulSet("db", 3, nil, []string{"data"}, func(pod *corev1.PodSpec) {
		pod.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				TopologyKey:   corev1.LabelHostname,
				LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}},
			}},
		}}
	})

	var seen []*corev1.Pod
	sums, zones := map[string]cluster.Checksums{}, map[string]int{}
	for range 3 {
		pod := ns.Running("db", seen...)
		seen = append(seen, pod)
		sums[pod.Name] = ns.Write(pod)
		zone := volume(t, ns.VolumeID(fmt.Sprint("data-", pod.Name))).Zone
		assert.Equal(t, c.Node(pod.Spec.NodeName).Zone, zone, pod.Name)
		zones[zone]++
	}
	assert.Equal(t, map[string]int{cluster.ZoneB: 2, cluster.ZoneC: 1}, zones)

	ns.Kubectl("delete", "pods", "--all", "--wait=false")
	for range 3 {
		pod := ns.Running("db", seen...)
		seen = append(seen, pod)
		ns.Verify(pod, sums[pod.Name])
	}
}
