package cloud

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"
)

// ledgerMemory outlasts the sidecars' longest pause between retries.
const ledgerMemory = time.Hour

// ledger remembers what EC2 replied about each key, and admits one holder of a key at a
// time. Losing it, as in a restart, costs waiting but not correctness.
type ledger[T any] struct {
	mu      sync.Mutex
	entries map[string]*ledgerEntry[T]
	swept   time.Time
}

type ledgerEntry[T any] struct {
	value T
	lock  chan struct{}
	users int
	used  time.Time
}

// hold returns the key's record, zero at first, for the caller alone until release.
func (l *ledger[T]) hold(ctx context.Context, key string) (record *T, release func(), err error) {
	entry := l.enter(key)
	leave := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		entry.users--
		entry.used = time.Now()
	}
	select {
	case entry.lock <- struct{}{}:
		return &entry.value, func() { <-entry.lock; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, nil, fmt.Errorf("still waiting for an earlier request to finish: %w", ctx.Err())
	}
}

func (l *ledger[T]) enter(key string) *ledgerEntry[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries == nil {
		l.entries = map[string]*ledgerEntry[T]{}
	}
	if time.Since(l.swept) > time.Minute {
		l.swept = time.Now()
		maps.DeleteFunc(l.entries, func(_ string, e *ledgerEntry[T]) bool {
			return e.users == 0 && time.Since(e.used) > ledgerMemory
		})
	}
	if l.entries[key] == nil {
		l.entries[key] = &ledgerEntry[T]{lock: make(chan struct{}, 1)}
	}
	l.entries[key].users++
	return l.entries[key]
}
