package volumes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebs-plugin/ebs-plugin/tests/cluster"
)

// This also shows that the harness's power loss, on which the failover suite rests, really loses writes.
func TestPowerLossKeepsSyncedDataAndOnlyThat(t *testing.T) {
	t.Parallel()
	node := c.AddNode(t, cluster.NodeSpec{Name: "rebooted", Reserved: true})
	ns := c.Namespace(t)
	claims := []string{ns.Claim("files"), ns.Claim("raw", cluster.Block)}
	pod := run(ns, "before", claims, cluster.OnNodes(node.Name))
	sums := ns.Write(pod)

	ns.Exec(pod, "echo unsynced >/data/files/lost")
	node.PowerOff(t)
	ns.Kubectl("delete", "pod", pod.Name, "--wait=false")
	node.PowerOn(t)

	pod = run(ns, "after", claims, cluster.OnNodes(node.Name))
	ns.Verify(pod, sums)
	assert.Empty(t, ns.Exec(pod, "cat /data/files/lost 2>/dev/null || true"))
}
