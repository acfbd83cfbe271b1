package driver

import (
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

func TestFailureIsLoggedOnceThenCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logger, log := capturedLogger(t)
		failures := newFailureLog()
		start := time.Now()
		fail := func(holder string) {
			failures.failed(logger, "call", status.Newf(codes.FailedPrecondition,
				"held by %s for %s since %s (read tcp 10.0.0.1:%d; request %s)", holder, time.Since(start),
				time.Now().Format(time.RFC3339Nano), 40000+time.Now().Second(), uuid.New()))
			time.Sleep(1500 * time.Millisecond)
		}

		for range 100 {
			fail("i-0123")
		}
		assert.Len(t, log.Data(), 1, "ages, ports and request IDs make no new failure")

		for range 10 {
			fail("i-0456")
			fail("i-0123")
		}
		assert.Len(t, log.Data(), 2, "another holder is news, once")

		time.Sleep(reminderInterval)
		fail("i-0123")
		fail("i-0123")
		assert.Len(t, log.Data(), 3)
		assert.Contains(t, log.String(), "failures=121")

		assert.Equal(t, 122, failures.succeeded("call"))
		assert.Zero(t, failures.succeeded("call"))
		fail("i-0123")
		assert.Len(t, log.Data(), 4, "a failure after a success is news")
	})
}

func TestFailureLogIsBounded(t *testing.T) {
	failures := newFailureLog()
	var discard klog.Logger
	for n := range maxFailingCalls + 100 {
		failures.failed(discard, strconv.Itoa(n), status.New(codes.Internal, "no"))
	}
	for n := range 100 {
		failures.failed(discard, "call", status.New(codes.Internal, fmt.Sprintf("vol-%x", n)))
	}

	assert.Equal(t, maxFailingCalls, failures.calls.Len())
	assert.Len(t, failures.history("call").errors, maxErrorsPerCall)
}
