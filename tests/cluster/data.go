package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Checksums holds the SHA-256 of the payload on each of a pod's volumes, by the volume's name in the pod.
type Checksums map[string]string

// payloads says where each volume of a pod keeps its payload: in a file, or at the start of a raw device.
func payloads(pod *corev1.Pod) map[string]string {
	claimed := map[string]bool{}
	for _, volume := range pod.Spec.Volumes {
		claimed[volume.Name] = volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil || volume.AWSElasticBlockStore != nil
	}
	paths := map[string]string{}
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		if claimed[mount.Name] {
			paths[mount.Name] = mount.MountPath + "/payload"
		}
	}
	for _, device := range pod.Spec.Containers[0].VolumeDevices {
		paths[device.Name] = device.DevicePath
	}
	return paths
}

// Write puts 1 MiB of random bytes on each of the pod's volumes, syncs them, and returns their checksums.
func (ns *Namespace) Write(pod *corev1.Pod) Checksums {
	ns.t.Helper()
	var script strings.Builder
	for _, path := range payloads(pod) {
		fmt.Fprintf(&script, "dd if=/dev/urandom of=%s bs=1M count=1 iflag=fullblock conv=fsync status=none\n", path)
	}
	ns.Exec(pod, script.String())
	return ns.Read(pod)
}

// Read returns the checksums of what is on the pod's volumes.
func (ns *Namespace) Read(pod *corev1.Pod) Checksums {
	ns.t.Helper()
	var script strings.Builder
	for name, path := range payloads(pod) {
		fmt.Fprintf(&script, "echo -n '%s '; dd if=%s bs=1M count=1 status=none | sha256sum\n", name, path)
	}
	sums := Checksums{}
	for line := range strings.Lines(ns.Exec(pod, script.String())) {
		fields := strings.Fields(line)
		sums[fields[0]] = fields[1]
	}
	require.NotEmpty(ns.t, sums, "pod %s has no volume", pod.Name)
	return sums
}

// Verify fails unless the pod's volumes hold what Write put there.
func (ns *Namespace) Verify(pod *corev1.Pod, want Checksums) {
	ns.t.Helper()
	require.Equal(ns.t, want, ns.Read(pod), "the data in pod %s on %s", pod.Name, pod.Spec.NodeName)
}

// Writer makes a pod append a numbered record to a journal on each of its filesystems, and sync it,
// twice a second. It exits at the first I/O error, which shows as a restart.
func Writer(pod *corev1.PodSpec) {
	container := &pod.Containers[0]
	container.Env = append(container.Env,
		corev1.EnvVar{Name: "POD_UID", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}}})
	container.Command = []string{"sh", "-ec", `trap 'exit 0' TERM
n=0
while :; do
	n=$((n + 1))
	for dir in ` + mountDir + `*; do echo $n >>$dir/journal-$POD_UID; done
	sync ` + mountDir + `*/journal-$POD_UID
	echo synced $n
	sleep 0.5
done`}
}

// Journal is what a Writer had made durable at some moment.
type Journal struct {
	Writer types.UID
	// Synced is the number of records that are on every volume.
	Synced int
}

// Journal waits for a Writer's first record and returns its progress. It reads the container's log
// from the node's disk, so it also works on a node that is off or disconnected.
func (ns *Namespace) Journal(pod *corev1.Pod) Journal {
	ns.t.Helper()
	journal := Journal{Writer: pod.UID}
	pattern := ns.c.path("nodes", "*", "log", "pods", fmt.Sprintf("%s_%s_%s", pod.Namespace, pod.Name, pod.UID), "app", "0.log")
	Eventually(ns.t, "the first record of "+pod.Name, func() error {
		logs, _ := filepath.Glob(pattern)
		if len(logs) == 0 {
			return fmt.Errorf("no log matches %s", pattern)
		}
		log, err := os.ReadFile(logs[0])
		if err != nil {
			return err
		}
		for _, match := range regexp.MustCompile(`synced (\d+)\n`).FindAllSubmatch(log, -1) {
			journal.Synced, _ = strconv.Atoi(string(match[1]))
		}
		return Expect(journal.Synced > 0, "the log holds %q", log)
	})
	return journal
}

// VerifyJournal fails unless each of the pod's filesystems holds every record that the journal had synced.
func (ns *Namespace) VerifyJournal(pod *corev1.Pod, journal Journal) {
	ns.t.Helper()
	require.Positive(ns.t, journal.Synced)
	ns.Exec(pod, fmt.Sprintf(`want=$(seq %[1]d)
for dir in %[2]s*; do
	[ "$(head -n %[1]d $dir/journal-%[3]s)" = "$want" ] || { echo "$dir lacks some of the %[1]d synced records" >&2; exit 1; }
done`, journal.Synced, mountDir, journal.Writer))
}
