// Command ebs-plugin is the CSI driver for Amazon EBS, and its operator commands.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// errLogged ends the process without a further message, so that a JSON log stays JSON.
var errLogged = errors.New("already logged")

func main() {
	root := newRootCommand()
	if filepath.Base(os.Args[0]) == "kubectl-ebs" {
		root = newKubectlCommand()
	}
	if err := root.Execute(); err != nil {
		if !errors.Is(err, errLogged) {
			fmt.Fprintln(os.Stderr, "Error:", err)
		}
		os.Exit(1)
	}
}
