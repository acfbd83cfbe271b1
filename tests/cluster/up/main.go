// Up starts the test cluster and keeps it running until it is interrupted.
package main

import (
	"fmt"
	"os"
	"time"

	"github.com/ebs-plugin/ebs-plugin/tests/cluster"
)

func main() {
	cluster.Run(cluster.Options{}, func(c *cluster.Cluster) int {
		fmt.Fprintln(os.Stderr, "Run that as root in another terminal. Ctrl-C here removes the cluster.")
		for ; ; time.Sleep(time.Second) {
			if err := c.ControlPlane.Alive(); err != nil {
				fmt.Fprintln(os.Stderr, err)
				return 1
			}
		}
	})
}
