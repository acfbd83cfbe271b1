package driver

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type rpcMetrics struct {
	duration *prometheus.HistogramVec
	inFlight *prometheus.GaugeVec
	panics   *prometheus.CounterVec
}

func newRPCMetrics(registerer prometheus.Registerer) *rpcMetrics {
	factory := promauto.With(registerer)
	return &rpcMetrics{
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "aws_ebs_csi_rpc_duration_seconds",
			Help: "Time taken by CSI calls, by method and gRPC code.",
			// From a probe to the attacher's timeout of six minutes.
			Buckets: []float64{0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20, 30, 60, 120, 360},
		}, []string{"method", "code"}),
		inFlight: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "aws_ebs_csi_rpc_in_flight",
			Help: "CSI calls that are running.",
		}, []string{"method"}),
		panics: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "aws_ebs_csi_rpc_panics_total",
			Help: "CSI calls that ended in a recovered panic.",
		}, []string{"method"}),
	}
}
