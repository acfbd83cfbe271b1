package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Namespace is one test's namespace. Its methods fail that test.
type Namespace struct {
	Name string

	t T
	c *Cluster
}

// Namespace makes a namespace that is deleted when the test ends. If the test fails,
// events, objects and logs are first saved under _artifacts.
func (c *Cluster) Namespace(t T) *Namespace {
	t.Helper()
	ctx, core := context.Background(), c.Client.CoreV1()
	namespace, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, ignoreNotFound(core.Namespaces().Delete(ctx, namespace.Name, metav1.DeleteOptions{})))
	})
	c.dumpOnFailure(t, namespace.Name)
	Eventually(t, "the default ServiceAccount", func() error {
		_, err := core.ServiceAccounts(namespace.Name).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	return &Namespace{Name: namespace.Name, t: t, c: c}
}

// Kubectl runs kubectl in the namespace and returns its output.
func (ns *Namespace) Kubectl(args ...string) string {
	ns.t.Helper()
	return ns.c.Kubectl(ns.t, append([]string{"--namespace", ns.Name}, args...)...)
}

// Events returns the namespace's events.
func (ns *Namespace) Events() []corev1.Event {
	ns.t.Helper()
	events, err := ns.c.Client.CoreV1().Events(ns.Name).List(context.Background(), metav1.ListOptions{})
	require.NoError(ns.t, err)
	return events.Items
}

// AwaitEvent waits for an event with the reason, whose message contains the text.
func (ns *Namespace) AwaitEvent(reason, text string) corev1.Event {
	ns.t.Helper()
	var found corev1.Event
	Eventually(ns.t, fmt.Sprintf("a %s event with %q", reason, text), func() error {
		events := ns.Events()
		i := slices.IndexFunc(events, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) })
		if i >= 0 {
			found = events[i]
		}
		return Expect(i >= 0, "not among the %d events", len(events))
	})
	return found
}
