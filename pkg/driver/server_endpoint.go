package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"strings"
)

// maxSocketPath is the room in Linux's sockaddr_un. A longer path fails with a bare EINVAL.
const maxSocketPath = 107

// Endpoint is where the CSI services listen.
type Endpoint struct {
	network, address string
}

// ParseEndpoint accepts tcp://host:port and unix: followed by a path. A socket's path is always
// absolute, so unix://tmp/csi.sock, unix:/tmp/csi.sock and unix:///tmp/csi.sock are the same.
func ParseEndpoint(text string) (Endpoint, error) {
	scheme, rest, _ := strings.Cut(text, ":")
	rest = strings.TrimLeft(rest, "/")
	switch strings.ToLower(scheme) {
	case "unix":
		socket := path.Join("/", rest)
		if socket == "/" {
			return Endpoint{}, fmt.Errorf("%q names no socket; write unix:///path/to/csi.sock", text)
		}
		if len(socket) > maxSocketPath {
			return Endpoint{}, fmt.Errorf("%q is too long: a socket's path has at most %d bytes", text, maxSocketPath)
		}
		return Endpoint{"unix", socket}, nil
	case "tcp":
		if _, _, err := net.SplitHostPort(rest); err != nil {
			return Endpoint{}, fmt.Errorf("%q is not tcp://host:port: %w", text, err)
		}
		return Endpoint{"tcp", rest}, nil
	}
	return Endpoint{}, fmt.Errorf("%q must be unix:///path or tcp://host:port", text)
}

// Listen opens the endpoint, replacing a socket left by an earlier process.
func (e Endpoint) Listen(ctx context.Context) (net.Listener, error) {
	if e.network == "unix" {
		if err := removeSocket(e.address); err != nil {
			return nil, err
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, e.network, e.address)
	if err != nil {
		return nil, err
	}
	if socket, ok := listener.(*net.UnixListener); ok {
		// By the time this process stops, the path may be its successor's socket.
		socket.SetUnlinkOnClose(false)
	}
	return listener, nil
}

func removeSocket(name string) error {
	info, err := os.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket; not replacing it", name)
	}
	return os.Remove(name)
}
