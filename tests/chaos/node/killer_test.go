package node

import (
	"cmp"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const firstEstimate = 50 * time.Millisecond

// killer kills the plugin during calls. The seed fixes how far into a call each kill comes, as a share of
// the time that such a call takes. Where that lands in the plugin's work depends on the machine.
type killer struct {
	plugin *plugin
	took   map[callKind]time.Duration
	// kills counts only those that came before the reply, by call.
	kills map[string]int
	total int
}

// callKind groups calls that take about as long as each other.
type callKind struct {
	name, volumeKind string
	want             codes.Code
}

// spare sends a call and lets it finish.
func (k *killer) spare(kind callKind, send call) error {
	start := time.Now()
	defer k.learn(kind, start)
	return send(k.plugin)
}

// learn trusts a quick call only in part, for a retry may have had little left to do.
func (k *killer) learn(kind callKind, start time.Time) {
	k.took[kind] = max(time.Since(start), k.took[kind]*2/3)
}

// interrupt sends a call and kills the plugin meanwhile. It returns the reply's error if the reply came first.
func (k *killer) interrupt(random *rand.Rand, kind callKind, send call) (interrupted bool, err error) {
	delay := time.Duration(float64(cmp.Or(k.took[kind], firstEstimate)) * (0.05 + random.Float64()))
	client, start, reply := k.plugin.NodeClient, time.Now(), make(chan error, 1)
	go func() { reply <- send(client) }()
	select {
	case err := <-reply:
		k.learn(kind, start)
		return false, err
	case <-time.After(delay):
	}
	k.plugin.kill()
	err = <-reply
	k.plugin.start()
	if code := status.Code(err); code != codes.Unavailable && code != codes.Canceled {
		return false, err
	}
	k.kills[kind.name]++
	k.total++
	return true, nil
}
