// Package chart_test checks what an operator installs: the chart, the manifests made from it, the IAM
// policies and the image's files.
package chart_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/ebs-plugin/ebs-plugin/internal/testenv"
)

const (
	chartDir   = "../../charts/ebs-plugin"
	withImage  = "--set=image.repository=registry.invalid/ebs-plugin"
	everything = "--values=testdata/everything.yaml"
	namespace  = "kube-system"
)

// run runs an installed program with no kubeconfig and no Helm state. An error carries its stderr.
func run(t *testing.T, program string, args ...string) (string, error) {
	t.Helper()
	// go test reuses a result unless a folder that this process itself has listed has changed.
	for _, dir := range []string{chartDir, kustomizeDir, "testdata"} {
		require.NoError(t, filepath.WalkDir(dir, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	home := t.TempDir()
	cmd := exec.CommandContext(t.Context(), testenv.NeedTool(t, program), args...)
	cmd.Env = testenv.AWS{}.Environ("HELM_CACHE_HOME="+home, "HELM_CONFIG_HOME="+home, "HELM_DATA_HOME="+home, "KUBECACHEDIR="+home)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, &stderr)
	}
	return string(out), nil
}

func template(t *testing.T, args ...string) (string, error) {
	t.Helper()
	return run(t, "helm", slices.Concat([]string{"template", "ebs", chartDir, "--namespace", namespace, "--kube-version=1.34.0", withImage}, args)...)
}

// values returns the argument that gives Helm these values.
func values(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "values.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return "--values=" + path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// manifests maps Kind/name to an object's YAML.
type manifests map[string][]byte

func render(t *testing.T, args ...string) manifests {
	t.Helper()
	out, err := template(t, args...)
	require.NoError(t, err)
	return parse(t, out)
}

func parse(t *testing.T, stream string) manifests {
	t.Helper()
	objects := manifests{}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(stream)))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		var object metav1.PartialObjectMetadata
		require.NoError(t, yaml.Unmarshal(document, &object))
		if object.Kind != "" {
			key := object.Kind + "/" + object.Name
			require.NotContains(t, objects, key)
			objects[key] = document
		}
	}
}

// decode refuses unknown and repeated fields.
func decode[T any](t *testing.T, objects manifests, key string) T {
	t.Helper()
	document, ok := objects[key]
	require.True(t, ok, "no %s", key)
	var object T
	require.NoError(t, yaml.UnmarshalStrict(document, &object))
	return object
}

func (m manifests) controller(t *testing.T) appsv1.Deployment {
	t.Helper()
	return decode[appsv1.Deployment](t, m, "Deployment/ebs-csi-controller")
}

func (m manifests) node(t *testing.T) appsv1.DaemonSet {
	t.Helper()
	return decode[appsv1.DaemonSet](t, m, "DaemonSet/ebs-csi-node")
}

func container(t *testing.T, pod corev1.PodTemplateSpec, name string) corev1.Container {
	t.Helper()
	all := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	i := slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == name })
	require.GreaterOrEqual(t, i, 0, "no container %s", name)
	return all[i]
}
