// Package testenv is what the tests, the demo and the benchmark share: checks
// for root and for tools, the built binaries, an AWS environment that cannot
// reach AWS, and mount namespaces that stand for instances.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Unavailable skips the test with a reason. In CI (CI=true) it fails the test
// instead, so that a missing tool cannot pass for a green run.
func Unavailable(tb testing.TB, format string, args ...any) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatalf("CI must run this test: "+format, args...)
		return
	}
	tb.Skipf(format, args...)
}

// NeedRoot requires root and loop devices.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	if err := CheckRoot(); err != nil {
		Unavailable(tb, "%v", err)
	}
}

// CheckRoot says why this process cannot use loop devices and mounts, or returns nil.
func CheckRoot() error {
	if uid := os.Geteuid(); uid != 0 {
		return fmt.Errorf("loop devices and mounts need root, and this is user %d", uid)
	}
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("loop devices are unavailable: %w", err)
	}
	return control.Close()
}

// NeedTool requires a program and returns its path.
func NeedTool(tb testing.TB, name string) string {
	tb.Helper()
	path, err := FindTool(name)
	if err != nil {
		Unavailable(tb, "%v", err)
	}
	return path
}

// FindTool looks for a program in the repository's .tools/bin, then on PATH.
func FindTool(name string) (string, error) {
	if root, err := FindRoot(); err == nil {
		if path, err := exec.LookPath(filepath.Join(root, ".tools", "bin", name)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is neither in .tools/bin nor on PATH", name)
	}
	return path, nil
}
