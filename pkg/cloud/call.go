package cloud

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	// readLagBound is how far behind a read is assumed to be at worst, and how late an
	// unanswered request may land. It is used only where no reply can settle the question.
	readLagBound = 10 * time.Second

	// Filtered reads of a large account can take half a minute.
	readTimeout     = 45 * time.Second
	mutationTimeout = 20 * time.Second

	maxAttempts = 4
	retryPause  = 200 * time.Millisecond
)

// call makes a request that is safe to repeat and to abandon.
func call[In, Out any](ctx context.Context, c *Client, action string, op operation[In, Out], in *In) (*Out, error) {
	return retrying(ctx, func() (*Out, error) {
		return paced(ctx, c, action, func() (*Out, error) {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			return op(ctx, in)
		})
	})
}

// mutate makes one attempt at a change. Once the request is on its way, it waits for the
// reply even if ctx ends: an abandoned change could land after the one that undoes it.
// After ErrUnavailable the change may have happened; after any other error it has not.
func mutate[In, Out any](ctx context.Context, c *Client, action string, op operation[In, Out], in *In) (*Out, error) {
	return paced(ctx, c, action, func() (*Out, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), mutationTimeout)
		defer cancel()
		return op(ctx, in)
	})
}

// retrying repeats an attempt a few times while EC2 gives no usable answer.
func retrying[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	for n := 1; ; n++ {
		out, err := attempt()
		if !errors.Is(err, ErrUnavailable) || n == maxAttempts {
			return out, err
		}
		pause := retryPause << (n - 1)
		if sleep(ctx, pause/2+rand.N(pause/2)) != nil { //nolint:gosec // Jitter needs no secrecy.
			return out, err
		}
	}
}

// paced sends a request in its turn, and again for as long as EC2 throttles it.
func paced[Out any](ctx context.Context, c *Client, action string, send func() (*Out, error)) (*Out, error) {
	pacer := c.pacers.of(action)
	for {
		turn, err := pacer.wait(ctx)
		if err != nil {
			return nil, fmt.Errorf("still waiting to call EC2 %s within the account's request limit: %w", action, err)
		}
		out, err := send()
		if err == nil {
			pacer.accepted(turn)
			c.metrics.succeeded(action, time.Since(turn.at))
			return out, nil
		}
		failure := newAPIError(action, err)
		if hasCode(failure, "RequestLimitExceeded", "Throttling", "ThrottlingException") {
			pacer.throttled(turn)
			c.metrics.throttled(action)
			continue
		}
		if failure.Code != "" {
			pacer.accepted(turn)
		}
		if !errors.Is(err, context.Canceled) {
			c.metrics.failed(action, failure.Code)
		}
		return nil, failure
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		return nil
	}
}

// settle returns once a read can be trusted to show all that happened up to t.
func settle(ctx context.Context, t time.Time) error {
	if err := sleep(ctx, time.Until(t.Add(readLagBound))); err != nil {
		return fmt.Errorf("still waiting for EC2's reads to catch up with earlier requests: %w", err)
	}
	return nil
}

// settled reports whether something asked of EC2 at asked covers all that happened up to t.
func settled(asked, t time.Time) bool { return !asked.Before(t.Add(readLagBound)) }

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// optional leaves a zero value out of a request.
func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// onceKnown repeats a request while EC2 denies knowing a volume or snapshot that this client just made.
func onceKnown[T any](ctx context.Context, c *Client, id string, send func() (T, error)) (T, error) {
	for {
		isNew := c.recent.isNew(id)
		out, err := send()
		if !isNew || !says(err, "InvalidVolume.NotFound", id) && !says(err, "InvalidSnapshot.NotFound", id) {
			return out, err
		}
		if err := sleep(ctx, slowPoll); err != nil {
			return out, fmt.Errorf("EC2 does not know %s yet: %w", id, err)
		}
	}
}
