package volumes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebs-plugin/ebs-plugin/tests/cluster"
)

// requireUndisturbed runs a rollout that replaces the node plugin under a pod that keeps writing.
func requireUndisturbed(t *testing.T, ns *cluster.Namespace, rollout func()) {
	t.Helper()
	claims := []string{ns.Claim("data")}
	writer := run(ns, "writer", claims, cluster.Writer, cluster.OnNodes("node-2"))
	sums, plugin := ns.Write(writer), c.PluginPod(t, "node-2")

	rollout()
	require.NotEqual(t, plugin.UID, c.PluginPod(t, "node-2").UID)

	during := ns.Journal(writer)
	cluster.Eventually(t, "the writer to go on", func() error {
		return cluster.Expect(ns.Journal(writer).Synced > during.Synced, "it stands at record %d", during.Synced)
	})
	assert.Zero(t, ns.Running("writer").Status.ContainerStatuses[0].RestartCount)
	id := ns.VolumeID(claims[0])
	for _, call := range c.Sim.Calls() {
		assert.False(t, call.Action == "DetachVolume" && call.Params.Get("VolumeId") == id, "the writer's volume was detached")
	}

	// The new plugin has to undo what the old one mounted.
	journal := ns.Journal(writer)
	ns.DeletePod(writer)
	reader := run(ns, "reader", claims, cluster.OnNodes("node-1"))
	ns.Verify(reader, sums)
	ns.VerifyJournal(reader, journal)
}

// A hook that held a plugin here would do so for the whole grace period, which is longer than the test waits.
func TestRollingRestartIsNotDelayedAndAWriterNoticesNothing(t *testing.T) {
	requireUndisturbed(t, c.Namespace(t), func() {
		c.Kubectl(t, "rollout", "restart", "--namespace", cluster.DriverNamespace, "daemonset/ebs-csi-node")
		c.AwaitRollout(t)
	})
}

// The tests that follow run on the upgraded release, unless one of them upgrades again.
func TestUpgradeInPlaceKeepsVolumesMounted(t *testing.T) {
	ns := c.Namespace(t)
	old := c.ControllerPods(t)
	requireUndisturbed(t, ns, func() {
		c.Upgrade(t, "{controller: {extraVolumeTags: {upgraded: 'yes'}}, node: {logLevel: 3}}")
	})
	for i := range old {
		c.AwaitGone(t, &old[i])
	}
	claim := ns.Claim("later", cluster.InClass(c.StorageClass(t, cluster.Immediate)))
	assert.Equal(t, "yes", volume(t, ns.VolumeID(claim)).Tags["upgraded"])
}
