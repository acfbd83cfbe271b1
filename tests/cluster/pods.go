package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A claim appears in a pod under its own name, in one of these folders.
const (
	mountDir  = "/data/"
	deviceDir = "/dev/claims/"
)

// PodOption changes a pod, which starts as one idle busybox container that stops at once when told to.
type PodOption = func(*corev1.PodSpec)

// OnNodes confines a pod to the nodes, which may be Reserved.
func OnNodes(names ...string) PodOption {
	return func(pod *corev1.PodSpec) {
		nodeAffinity(pod, names...).RequiredDuringSchedulingIgnoredDuringExecution = nodesWith(corev1.LabelHostname, names...)
	}
}

// PreferNode puts a pod on the node, which may be Reserved, for as long as that is possible.
func PreferNode(name string) PodOption {
	return func(pod *corev1.PodSpec) {
		nodeAffinity(pod, name).PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: nodesWith(corev1.LabelHostname, name).NodeSelectorTerms[0]},
		}
	}
}

// nodeAffinity returns the pod's node affinity for editing, and admits the pod to the nodes if they are Reserved.
func nodeAffinity(pod *corev1.PodSpec, names ...string) *corev1.NodeAffinity {
	for _, name := range names {
		pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Key: reservedTaint, Value: name})
	}
	if pod.Affinity == nil {
		pod.Affinity = &corev1.Affinity{}
	}
	if pod.Affinity.NodeAffinity == nil {
		pod.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	return pod.Affinity.NodeAffinity
}

func nodesWith(label string, values ...string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: label, Operator: corev1.NodeSelectorOpIn, Values: values}},
	}}}
}

// Pod makes a bare pod with the label app=NAME. Each claim appears at /data/CLAIM,
// or at /dev/claims/CLAIM if it is a raw block volume.
func (ns *Namespace) Pod(name string, claims []string, opts ...PodOption) *corev1.Pod {
	ns.t.Helper()
	template := ns.podTemplate(name, claims, nil, opts)
	template.Name = name
	pod, err := ns.c.Client.CoreV1().Pods(ns.Name).Create(context.Background(),
		&corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
	require.NoError(ns.t, err)
	return pod
}

// Deployment makes a Deployment of one such pod, with the Recreate strategy.
func (ns *Namespace) Deployment(name string, claims []string, opts ...PodOption) {
	ns.t.Helper()
	template := ns.podTemplate(name, claims, nil, opts)
	_, err := ns.c.Client.AppsV1().Deployments(ns.Name).Create(context.Background(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
			Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
			Template: template,
		},
	}, metav1.CreateOptions{})
	require.NoError(ns.t, err)
}

// StatefulSet makes a StatefulSet of such pods. Each mounts the existing claims, and one claim
// of its own for each name in templates.
func (ns *Namespace) StatefulSet(name string, replicas int32, claims, templates []string, opts ...PodOption) {
	ns.t.Helper()
	template := ns.podTemplate(name, claims, templates, opts)
	spec := appsv1.StatefulSetSpec{
		Replicas:            &replicas,
		PodManagementPolicy: appsv1.ParallelPodManagement,
		Selector:            &metav1.LabelSelector{MatchLabels: template.Labels},
		Template:            template,
	}
	for _, claim := range templates {
		spec.VolumeClaimTemplates = append(spec.VolumeClaimTemplates, *newClaim(claim))
	}
	_, err := ns.c.Client.AppsV1().StatefulSets(ns.Name).Create(context.Background(),
		&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	require.NoError(ns.t, err)
}

func (ns *Namespace) podTemplate(app string, claims, templates []string, opts []PodOption) corev1.PodTemplateSpec {
	ns.t.Helper()
	spec := corev1.PodSpec{AutomountServiceAccountToken: new(false), DNSPolicy: corev1.DNSDefault}
	container := corev1.Container{
		Name: "app", Image: Image, ImagePullPolicy: corev1.PullNever,
		Command: []string{"sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"},
	}
	for _, name := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		if *ns.GetClaim(name).Spec.VolumeMode == corev1.PersistentVolumeBlock {
			container.VolumeDevices = append(container.VolumeDevices, corev1.VolumeDevice{Name: name, DevicePath: deviceDir + name})
		} else {
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: mountDir + name})
		}
	}
	for _, name := range templates {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: mountDir + name})
	}
	spec.Containers = []corev1.Container{container}
	for _, opt := range opts {
		opt(&spec)
	}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}}, Spec: spec}
}

// Pods returns the pods with the label app=APP, or all if app is empty.
func (ns *Namespace) Pods(app string) []corev1.Pod {
	ns.t.Helper()
	var options metav1.ListOptions
	if app != "" {
		options.LabelSelector = "app=" + app
	}
	pods, err := ns.c.Client.CoreV1().Pods(ns.Name).List(context.Background(), options)
	require.NoError(ns.t, err)
	return pods.Items
}

// Running waits for a ready pod of the app that is none of the given ones, and returns it.
func (ns *Namespace) Running(app string, notThese ...*corev1.Pod) *corev1.Pod {
	ns.t.Helper()
	var found *corev1.Pod
	Eventually(ns.t, "a running pod of "+app, func() error {
		var seen []string
		for _, pod := range ns.Pods(app) {
			if isReady(&pod) && !slices.ContainsFunc(notThese, func(old *corev1.Pod) bool { return old.UID == pod.UID }) {
				found = &pod
				return nil
			}
			seen = append(seen, describe(&pod))
		}
		return fmt.Errorf("the pods are: %s", strings.Join(seen, "; "))
	})
	return found
}

// DeletePod deletes a pod and waits until it is gone.
func (ns *Namespace) DeletePod(pod *corev1.Pod) {
	ns.t.Helper()
	require.NoError(ns.t, ns.c.Client.CoreV1().Pods(ns.Name).Delete(context.Background(), pod.Name, metav1.DeleteOptions{}))
	ns.c.AwaitGone(ns.t, pod)
}

// AwaitGone waits until a pod no longer exists. Another pod may have its name by then.
func (c *Cluster) AwaitGone(t T, pod *corev1.Pod) {
	t.Helper()
	Eventually(t, "pod "+pod.Name+" to be gone", func() error {
		current, err := c.Client.CoreV1().Pods(pod.Namespace).Get(context.Background(), pod.Name, metav1.GetOptions{})
		if err != nil {
			return ignoreNotFound(err)
		}
		return Expect(current.UID != pod.UID, "%s", describe(current))
	})
}

// Exec runs a shell script in a pod's first container, stopping at the first error, and returns its output.
func (ns *Namespace) Exec(pod *corev1.Pod, script string) string {
	ns.t.Helper()
	return ns.Kubectl("exec", pod.Name, "--container", pod.Spec.Containers[0].Name, "--", "sh", "-eo", "pipefail", "-c", script)
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func describe(pod *corev1.Pod) string {
	text := fmt.Sprintf("%s on %q is %s", pod.Name, pod.Spec.NodeName, pod.Status.Phase)
	if pod.DeletionTimestamp != nil {
		text += ", being deleted"
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil {
			text += fmt.Sprintf(", %s: %s %s", container.Name, waiting.Reason, waiting.Message)
		}
	}
	return text
}
