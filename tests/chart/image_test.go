package chart_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebs-plugin/ebs-plugin/internal/testenv"
)

func imagePrograms(t *testing.T) []string {
	t.Helper()
	var programs []string
	for line := range strings.Lines(readFile(t, "../../deploy/image/tools.txt")) {
		if !strings.HasPrefix(line, "#") {
			programs = append(programs, strings.Fields(line)[1:]...)
		}
	}
	return programs
}

func TestImageListsEveryProgramThatTheNodeRuns(t *testing.T) {
	t.Parallel()
	assert.Subset(t, imagePrograms(t), findInSource(t, "../../pkg/mounter", `runTool\(ctx, "([^"]+)",`))
}

func TestImageMakesAndChecksFilesystemsWithItsOwnFiles(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	for _, program := range imagePrograms(t) {
		testenv.NeedTool(t, program)
	}
	root := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "../../deploy/image/rootfs.sh", root).CombinedOutput()
	require.NoError(t, err, "%s", out)
	// A container runtime supplies these two.
	for _, path := range []string{"dev/null", "proc/self/mounts"} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o750))
		require.NoError(t, os.WriteFile(filepath.Join(root, path), nil, 0o600))
	}
	inImage := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "/sbin/"+args[0], args[1:]...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root}
		cmd.Dir = "/"
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%v: %s", args, out)
		return strings.TrimSpace(string(out))
	}

	for filesystem, checker := range map[string]string{"ext3": "e2fsck", "ext4": "e2fsck", "xfs": "xfs_repair"} {
		disk := "/tmp/" + filesystem
		require.NoError(t, os.WriteFile(root+disk, nil, 0o600))
		require.NoError(t, os.Truncate(root+disk, 320<<20))
		inImage("mkfs."+filesystem, "-q", disk)
		assert.Equal(t, filesystem, inImage("blkid", "-p", "-s", "TYPE", "-o", "value", disk))
		inImage(checker, "-n", "-f", disk)
	}

	link, err := os.Readlink(root + "/bin/aws-ebs-csi-driver")
	require.NoError(t, err)
	assert.Equal(t, "ebs-plugin", link)
}
