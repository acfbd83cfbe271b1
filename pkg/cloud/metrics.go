package cloud

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	metricPrefix = "aws_ebs_csi_"
	// A detach is reported once it has taken this long.
	slowDetach = time.Minute
	// A detach that nobody has retried for this long is dropped from the report.
	abandonedDetach = 15 * time.Minute
)

type requestMetrics struct {
	duration  *prometheus.HistogramVec
	errors    *prometheus.CounterVec
	throttles *prometheus.CounterVec
}

func newRequestMetrics(duration, errors, throttles string) requestMetrics {
	return requestMetrics{
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: duration, Help: "Duration of EC2 requests that succeeded.",
		}, []string{"request"}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: errors, Help: "EC2 requests that failed, apart from throttled ones.",
		}, []string{"request", "code"}),
		throttles: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: throttles, Help: "EC2 requests that were throttled.",
		}, []string{"operation_name"}),
	}
}

type metrics struct {
	requests []requestMetrics
	detaches *detachCollector
}

func newMetrics(registerer prometheus.Registerer, deprecated bool) (*metrics, error) {
	m := &metrics{detaches: newDetachCollector(), requests: []requestMetrics{newRequestMetrics(
		metricPrefix+"api_request_duration_seconds", metricPrefix+"api_request_errors_total", metricPrefix+"api_request_throttles_total")}}
	if deprecated {
		m.requests = append(m.requests, newRequestMetrics("cloudprovider_aws_api_request_duration_seconds",
			"cloudprovider_aws_api_request_errors", "cloudprovider_aws_api_throttled_requests_total"))
	}
	if registerer == nil {
		return m, nil
	}
	collectors := []prometheus.Collector{m.detaches}
	for _, r := range m.requests {
		collectors = append(collectors, r.duration, r.errors, r.throttles)
	}
	for _, collector := range collectors {
		if err := registerer.Register(collector); err != nil {
			return nil, fmt.Errorf("register the EC2 metrics: %w", err)
		}
	}
	return m, nil
}

func (m *metrics) succeeded(action string, took time.Duration) {
	for _, r := range m.requests {
		r.duration.WithLabelValues(action).Observe(took.Seconds())
	}
}

func (m *metrics) failed(action, code string) {
	for _, r := range m.requests {
		r.errors.WithLabelValues(action, cmp.Or(code, "NoResponse")).Inc()
	}
}

func (m *metrics) throttled(action string) {
	for _, r := range m.requests {
		r.throttles.WithLabelValues(action).Inc()
	}
}

// detachCollector reports the detaches that are taking long, across their retries.
type detachCollector struct {
	pendingSeconds *prometheus.Desc
	scrapes        prometheus.Counter
	duration       prometheus.Histogram

	mu      sync.Mutex
	pending map[pair]pendingDetach
}

type pendingDetach struct {
	state       AttachmentState
	since, seen time.Time
}

func newDetachCollector() *detachCollector {
	return &detachCollector{
		pending: map[pair]pendingDetach{},
		pendingSeconds: prometheus.NewDesc(metricPrefix+"ec2_detach_pending_seconds_total",
			"Time that a detach has been pending, once that exceeds a minute.",
			[]string{"volume_id", "instance_id", "attachment_state"}, nil),
		scrapes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: metricPrefix + "ec2_collector_scrapes_total", Help: "Scrapes of the pending detaches.",
		}),
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: metricPrefix + "ec2_collector_duration_seconds", Help: "Duration of scrapes of the pending detaches.",
		}),
	}
}

func (d *detachCollector) waiting(p pair, state AttachmentState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	d.pending[p] = pendingDetach{state: state, since: cmp.Or(d.pending[p].since, now), seen: now}
}

func (d *detachCollector) finished(p pair) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.pending, p)
}

func (d *detachCollector) Describe(out chan<- *prometheus.Desc) {
	out <- d.pendingSeconds
	d.scrapes.Describe(out)
	d.duration.Describe(out)
}

func (d *detachCollector) Collect(out chan<- prometheus.Metric) {
	began := time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	for p, detach := range d.pending {
		if time.Since(detach.seen) > abandonedDetach {
			delete(d.pending, p)
		} else if age := time.Since(detach.since); age > slowDetach {
			out <- prometheus.MustNewConstMetric(d.pendingSeconds, prometheus.CounterValue, age.Seconds(),
				p.volumeID, p.instanceID, string(detach.state))
		}
	}
	d.scrapes.Inc()
	d.duration.Observe(time.Since(began).Seconds())
	out <- d.scrapes
	out <- d.duration
}
