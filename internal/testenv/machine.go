package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// holdNamespace replaces /dev and then lives until its input closes, which
// also happens if this process dies. The remount lifts a nodev on /tmp.
const holdNamespace = `mount --bind "$1" /dev && mount -o remount,bind,dev /dev && echo && exec cat`

// Machine stands for one instance's operating system: a mount namespace whose
// /dev is that instance's device folder. Its mounts outlive the commands run
// in it, as a node's outlive the plugin, and nothing outside sees them.
type Machine struct {
	holder *exec.Cmd
	input  io.Closer
}

// NewMachine starts a Machine that ends with the test.
func NewMachine(tb testing.TB, devDir string) *Machine {
	tb.Helper()
	NeedRoot(tb)
	NeedTool(tb, "unshare")
	NeedTool(tb, "nsenter")
	m, err := StartMachine(devDir)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := m.Close(); err != nil {
			tb.Error(err)
		}
	})
	return m
}

// StartMachine adds null, zero and the like to devDir and starts a Machine on it. It needs root.
func StartMachine(devDir string) (*Machine, error) {
	if err := addStandardDevices(devDir); err != nil {
		return nil, err
	}
	holder := exec.CommandContext(context.Background(),
		"unshare", "--mount", "--propagation=private", "sh", "-c", holdNamespace, "sh", devDir)
	var stderr bytes.Buffer
	holder.Stderr = &stderr
	input, err := holder.StdinPipe()
	if err != nil {
		return nil, err
	}
	ready, err := holder.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, fmt.Errorf("start a mount namespace: %w", err)
	}
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		err = errors.Join(err, holder.Wait())
		return nil, fmt.Errorf("start a mount namespace: %s: %w", bytes.TrimSpace(stderr.Bytes()), err)
	}
	return &Machine{holder: holder, input: input}, nil
}

// Command prepares a program to run in the machine, with / as its working
// directory. The process is the program itself, so signals reach it. Its
// environment reaches no AWS endpoint; set Env from AWS.Environ to give it one.
func (m *Machine) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--mount=" + m.proc("ns/mnt"), "--", name}, args...)...)
	cmd.Env = AWS{}.Environ()
	return cmd
}

// Path returns the name by which this process reaches an absolute path as the machine sees it.
func (m *Machine) Path(path string) string { return m.proc("root") + path }

// MountInfo returns the path of the machine's mount table.
func (m *Machine) MountInfo() string { return m.proc("mountinfo") }

// Close ends the machine. Its mounts go once the commands run in it have ended too.
func (m *Machine) Close() error {
	if m.holder.ProcessState != nil {
		return nil
	}
	return errors.Join(m.input.Close(), m.holder.Wait())
}

func (m *Machine) proc(name string) string {
	return filepath.Join("/proc", strconv.Itoa(m.holder.Process.Pid), name)
}

func addStandardDevices(dir string) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	const memoryMajor = 1
	for name, minor := range map[string]uint32{"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9} {
		err := unix.Mknod(filepath.Join(dir, name), unix.S_IFCHR|0o666, int(unix.Mkdev(memoryMajor, minor)))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("make %s in %s: %w", name, dir, err)
		}
	}
	return nil
}
