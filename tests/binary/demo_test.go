package binary

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebs-plugin/ebs-plugin/internal/testenv"
)

const nobody = 65534

// publicDir is a folder that any user can reach, which a test's own is not.
func publicDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "demo")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o777))
	return dir
}

func TestDemo(t *testing.T) {
	t.Parallel()
	// The two programs side by side and far from the repository, as go install leaves them.
	installed := publicDir(t)
	out, err := exec.CommandContext(t.Context(), "install", newWorld(t).program, testenv.Binary(t, "./cmd/ebs-sim"), installed).CombinedOutput()
	require.NoError(t, err, "%s", out)

	play := func(t *testing.T, user *syscall.Credential) string {
		t.Helper()
		demo := exec.CommandContext(t.Context(), filepath.Join(installed, "ebs-sim"), "demo")
		demo.Dir = publicDir(t)
		demo.Env = testenv.AWS{}.Environ("TMPDIR=" + demo.Dir)
		demo.SysProcAttr = &syscall.SysProcAttr{Credential: user}
		out, err := demo.CombinedOutput()
		require.NoError(t, err, "%s", out)
		left, err := os.ReadDir(demo.Dir)
		require.NoError(t, err)
		assert.Empty(t, left, "it cleans up")
		assert.Regexp(t, `Delete the volume +\d+\.\d\d s  EC2 has 0 volumes left`, string(out))
		return string(out)
	}

	t.Run("as root", func(t *testing.T) {
		t.Parallel()
		testenv.NeedRoot(t)
		testenv.NeedTool(t, "mkfs.ext4")
		out := play(t, nil)
		files := regexp.MustCompile(`(Write|Read) .* file on (node-\d) .*(hello\.txt: .*)`).FindAllStringSubmatch(out, -1)
		require.Len(t, files, 2, out)
		assert.NotEqual(t, files[0][2], files[1][2])
		assert.Equal(t, files[0][3], files[1][3])
	})
	t.Run("without root", func(t *testing.T) {
		t.Parallel()
		var user *syscall.Credential
		if os.Geteuid() == 0 {
			user = &syscall.Credential{Uid: nobody, Gid: nobody}
		}
		out := play(t, user)
		assert.Contains(t, out, "Attach it to node-2")
		assert.Contains(t, out, "need root")
		assert.Contains(t, out, "Left out:")
	})
}
