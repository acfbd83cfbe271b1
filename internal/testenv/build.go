package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

const moduleLine = "module github.com/ebs-plugin/ebs-plugin\n"

// Root returns the repository's top folder.
func Root(tb testing.TB) string {
	tb.Helper()
	root, err := FindRoot()
	if err != nil {
		tb.Fatal(err)
	}
	return root
}

// FindRoot returns the repository's top folder, at or above the working directory.
func FindRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; ; dir = filepath.Dir(dir) {
		if mod, err := os.ReadFile(filepath.Join(dir, "go.mod")); err == nil && bytes.Contains(mod, []byte(moduleLine)) {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", errors.New("the working directory is outside the ebs-plugin repository")
		}
	}
}

// Binary builds a main package, such as "./cmd/ebs-plugin", and returns the program's path.
func Binary(tb testing.TB, pkg string) string {
	tb.Helper()
	path, err := Build(tb.Context(), pkg)
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

// Build builds a main package, statically, into bin/test and returns the
// program's path. Callers in all processes take turns, so only the first links.
func Build(ctx context.Context, pkg string) (string, error) {
	root, err := FindRoot()
	if err != nil {
		return "", err
	}
	program := filepath.Join(root, "bin", "test", filepath.Base(pkg))
	if err := os.MkdirAll(filepath.Dir(program), 0o750); err != nil {
		return "", err
	}
	lock, err := os.Create(program + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}

	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", program, pkg)
	build.Dir = root
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return program, listSources(root, pkg, "pkg", "internal")
}

// listSources makes a cached test result depend on the program's sources:
// go test knows only of the folders that the test process itself opened.
func listSources(root string, dirs ...string) error {
	for _, dir := range dirs {
		err := filepath.WalkDir(filepath.Join(root, dir), func(_ string, _ fs.DirEntry, err error) error { return err })
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
