package driver

import (
	"fmt"
	"sync"
)

// keyLocks turns away a call while another runs for the same key. The caller retries.
type keyLocks struct{ held sync.Map }

func (l *keyLocks) try(key string) (release func(), err error) {
	if _, taken := l.held.LoadOrStore(key, struct{}{}); taken {
		return nil, fmt.Errorf("%w for %s; a retry continues when it ends", errInProgress, key)
	}
	return func() { l.held.Delete(key) }, nil
}
