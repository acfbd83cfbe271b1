package mounter

import "errors"

// The kinds of failure that a caller can act on. Match them with errors.Is.
var (
	// ErrNotFound means that the volume's device, or its mount, is not on this node.
	ErrNotFound = errors.New("not found")
	// ErrInvalid means that the request can never work as written.
	ErrInvalid = errors.New("invalid request")
	// ErrRefused means that going on could lose data until someone changes the node or the volume.
	ErrRefused = errors.New("refused")
	// ErrConflict means that the path is already mounted, but not as the request asks.
	ErrConflict = errors.New("conflicting mount")
	// ErrInProgress means that another program is working on the device and a retry should succeed.
	ErrInProgress = errors.New("in progress")
)
