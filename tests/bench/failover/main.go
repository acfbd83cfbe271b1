// Command failover measures the failover controller: how soon a dead node's pod runs again on the
// test cluster, and how much memory a very large cluster costs. It prints Markdown tables.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/ebs-plugin/ebs-plugin/tests/cluster"
)

func main() {
	var (
		recovery recoveryBench
		memory   memoryBench
	)
	flag.StringVar(&recovery.modes, "modes", "on,placeholder,off", "recovery: the settings of failover to measure")
	flag.IntVar(&recovery.runs, "runs", 3, "recovery: runs of each case, except with failover off, which runs once")
	flag.IntVar(&recovery.volumes, "volumes", 20, "recovery: volumes of the pod")
	flag.IntVar(&memory.nodes, "nodes", 5000, "memory: Nodes")
	flag.IntVar(&memory.perNode, "attachments-per-node", 10, "memory: VolumeAttachments of each Node")
	flag.Parse()

	switch flag.Arg(0) {
	case "recovery":
		cluster.Run(recoveryCluster(), func(c *cluster.Cluster) int {
			return exitCode(func(t cluster.T) { recovery.run(t, c) })
		})
	case "memory":
		os.Exit(exitCode(memory.run))
	default:
		fmt.Fprintln(os.Stderr, "usage: failover [flags] recovery|memory")
		flag.PrintDefaults()
		os.Exit(2)
	}
}

func exitCode(body func(cluster.T)) int {
	if cluster.Do("bench", body) {
		return 0
	}
	return 1
}
