package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebs-plugin/ebs-plugin/internal/testenv"
)

// artifactsDir is where the cluster in dir leaves the evidence of a failure.
func artifactsDir(dir string) (string, error) {
	root, err := testenv.FindRoot()
	return filepath.Join(root, "_artifacts", filepath.Base(dir)), err
}

// dumpOnFailure saves the events, objects, logs and EC2 calls of the moment, if the test fails.
func (c *Cluster) dumpOnFailure(t T, namespace string) {
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		dir, err := artifactsDir(c.dir)
		if err == nil {
			dir = filepath.Join(dir, t.Name(), namespace)
			err = c.dump(dir, namespace)
		}
		if err != nil {
			t.Logf("could not save everything: %v", err)
		}
		t.Logf("events, objects and logs are in %s", dir)
		c.logWarnings(t, namespace)
	})
}

// logWarnings is for a CI that keeps a test's output and not its files.
func (c *Cluster) logWarnings(t T, namespace string) {
	events, err := c.Client.CoreV1().Events(namespace).List(context.Background(), metav1.ListOptions{FieldSelector: "type=Warning"})
	if err != nil {
		t.Logf("could not list the warnings: %v", err)
		return
	}
	slices.SortFunc(events.Items, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	logged := map[string]bool{}
	for _, event := range events.Items {
		if !logged[event.Reason] {
			logged[event.Reason] = true
			t.Logf("last %s in %s, on %s at %s: %s",
				event.Reason, namespace, event.InvolvedObject.Name, event.LastTimestamp.Format(time.TimeOnly), event.Message)
		}
	}
}

func (c *Cluster) dump(dir, namespace string) error {
	var calls strings.Builder
	for _, call := range c.Sim.Calls() {
		fmt.Fprintln(&calls, call.At.Format("15:04:05.000"), call.Action, call.Code, call.Params.Encode())
	}
	errs := []error{os.MkdirAll(dir, 0o750), os.WriteFile(filepath.Join(dir, "ec2-calls.txt"), []byte(calls.String()), 0o600)}
	for name, args := range map[string][]string{
		"events.txt":   {"events", "--all-namespaces"},
		"overview.txt": {"get", "nodes,pods,pvc,pv,volumeattachments", "--all-namespaces", "--output=wide"},
		"objects.yaml": {"get", "pods,pvc,pv,volumeattachments,nodes,csinodes", "--namespace", namespace, "--output=yaml"},
	} {
		output, err := c.try("", "kubectl", args...)
		errs = append(errs, err, os.WriteFile(filepath.Join(dir, name), []byte(output), 0o600))
	}
	return errors.Join(append(errs, copyLogs(c.dir, filepath.Join(dir, "logs")))...)
}

// copyLogs copies the logs of the control plane, the nodes and their containers.
func copyLogs(dir, target string) error {
	var errs []error
	for _, pattern := range []string{"control-plane/*.log", "nodes/*/*.log", "nodes/*/log/pods/*/*/*.log"} {
		logs, err := fs.Glob(os.DirFS(dir), pattern)
		errs = append(errs, err)
		for _, log := range logs {
			content, err := os.ReadFile(filepath.Join(dir, log))
			saved := filepath.Join(target, strings.Replace(log, "/log/pods/", "/", 1))
			errs = append(errs, ignoreMissing(err), os.MkdirAll(filepath.Dir(saved), 0o750), os.WriteFile(saved, content, 0o600))
		}
	}
	return errors.Join(errs...)
}
