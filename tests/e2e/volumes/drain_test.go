package volumes_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebs-plugin/ebs-plugin/tests/cluster"
)

const drainedVolumes = 20

// drain is a node that was drained, and lost its plugin pod, while a pod there held 20 volumes.
type drain struct {
	node        *cluster.Node
	ns          *cluster.Namespace
	app, plugin *corev1.Pod
	sums        cluster.Checksums
}

// startDrain leaves the application shutting down, until finishShutdown.
func startDrain(t *testing.T, nodeName string) *drain {
	t.Helper()
	d := &drain{node: c.AddNode(t, cluster.NodeSpec{Name: nodeName, Reserved: true}), ns: c.Namespace(t)}
	d.ns.Deployment("app", d.ns.Claims("data", drainedVolumes), cluster.PreferNode(nodeName), func(pod *corev1.PodSpec) {
		pod.TerminationGracePeriodSeconds = new(int64(600))
		pod.Containers[0].Command = []string{"sh", "-c", "trap '[ -e /tmp/slow ] || exit 0' TERM; until [ -e /tmp/done ]; do sleep 0.5; done"}
	})
	d.app, d.plugin = d.ns.Running("app"), c.PluginPod(t, nodeName)
	require.Equal(t, nodeName, d.app.Spec.NodeName)
	d.sums = d.ns.Write(d.app)
	require.Len(t, d.sums, drainedVolumes)
	d.ns.Exec(d.app, "touch /tmp/slow")

	c.Kubectl(t, "cordon", nodeName)
	require.NoError(t, c.Client.CoreV1().Pods(d.ns.Name).EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: d.app.Name}}))
	require.NoError(t, c.Client.CoreV1().Pods(cluster.DriverNamespace).Delete(t.Context(), d.plugin.Name, metav1.DeleteOptions{}))
	// A node that is shutting down starts no new plugin. Here a label that the DaemonSet avoids does that.
	c.Kubectl(t, "label", "node", nodeName, "eks.amazonaws.com/compute-type=hybrid")
	return d
}

func (d *drain) finishShutdown() { d.ns.Exec(d.app, "touch /tmp/done") }

func (d *drain) mounted(t *testing.T) int {
	t.Helper()
	mounts, err := os.ReadFile(d.node.Path(t, "/proc/1/mounts"))
	require.NoError(t, err)
	return strings.Count(string(mounts), "/globalmount ")
}

func TestHookHoldsThePluginUntilADrainedNodesVolumesClear(t *testing.T) {
	t.Parallel()
	d := startDrain(t, "drained")
	cluster.Consistently(t, 10*time.Second, "the hook holds the plugin", func() error {
		return cluster.Expect(c.PluginPod(t, d.node.Name).UID == d.plugin.UID, "it was replaced")
	})
	require.Equal(t, drainedVolumes, d.mounted(t))
	d.finishShutdown()

	c.AwaitGone(t, d.plugin)
	assert.Empty(t, c.Attachments(t, d.node.Name))
	assert.Zero(t, d.mounted(t))
	d.node.PowerOff(t)
	d.ns.Verify(d.ns.Running("app", d.app), d.sums)
}

func TestWithoutTheHookADrainedNodeStrandsItsVolumes(t *testing.T) {
	t.Cleanup(func() { c.Upgrade(t, "") })
	c.Upgrade(t, "node: {preStopHook: false, updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}}")
	d := startDrain(t, "stranded")
	c.AwaitGone(t, d.plugin)
	d.finishShutdown()

	d.ns.AwaitEvent("FailedAttachVolume", "Multi-Attach error")
	cluster.Eventually(t, "the application to exit", func() error {
		pod, err := c.Client.CoreV1().Pods(d.ns.Name).Get(t.Context(), d.app.Name, metav1.GetOptions{})
		return errors.Join(err, cluster.Expect(pod.Status.Phase == corev1.PodSucceeded, "it is %s", pod.Status.Phase))
	})
	cluster.Consistently(t, 15*time.Second, "the volumes stay stranded", func() error {
		attached, mounted := len(c.Attachments(t, d.node.Name)), d.mounted(t)
		return cluster.Expect(attached == drainedVolumes && mounted == drainedVolumes, "%d attached, %d mounted", attached, mounted)
	})
	for _, pod := range d.ns.Pods("app") {
		assert.NotEqual(t, corev1.PodRunning, pod.Status.Phase, pod.Name)
	}
}
