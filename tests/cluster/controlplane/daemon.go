package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/ebs-plugin/ebs-plugin/internal/testenv"
)

var errExited = errors.New("exited")

type daemon struct {
	name string
	log  string
	kill context.CancelFunc
	done chan struct{}
}

// Run starts an installed program beside the API server, in the control plane's folder,
// with its output in NAME.log there. It runs until Stop.
func (cp *ControlPlane) Run(name string, args ...string) error {
	program, err := testenv.FindTool(name)
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(cp.dir, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()

	ctx, kill := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = cp.dir, log, log
	// Memory is cheaper than processor time on a test machine.
	cmd.Env = testenv.AWS{}.Environ("GOGC=300")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	d := &daemon{name: name, log: log.Name(), kill: kill, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The death signal follows the thread that started the child, so that thread must last.
		runtime.LockOSThread()
		defer close(d.done)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		kill()
		return fmt.Errorf("start %s: %w", name, err)
	}
	cp.mu.Lock()
	defer cp.mu.Unlock()
	cp.daemons = append(cp.daemons, d)
	return nil
}

// Alive returns an error, with the end of its log, if one of the programs has exited.
func (cp *ControlPlane) Alive() error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	for _, d := range cp.daemons {
		select {
		case <-d.done:
			log, _ := os.ReadFile(d.log)
			return fmt.Errorf("%s %w:\n%s", d.name, errExited, log[max(0, len(log)-2000):])
		default:
		}
	}
	return nil
}

func (cp *ControlPlane) stopDaemons() {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	for _, d := range cp.daemons {
		d.kill()
		<-d.done
	}
	cp.daemons = nil
}
