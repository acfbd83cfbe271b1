package binary

import (
	"context"
	"encoding/hex"
	"net"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// collector is an OTLP receiver that keeps the last span of each name.
type collector struct {
	collectorpb.UnimplementedTraceServiceServer
	mu      sync.Mutex
	service string
	spans   map[string]*tracepb.Span
}

func (c *collector) Export(_ context.Context, req *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range req.GetResourceSpans() {
		c.service = attribute(resource.GetResource().GetAttributes(), "service.name")
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				c.spans[span.GetName()] = span
			}
		}
	}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func attribute(attributes []*commonpb.KeyValue, key string) string {
	for _, a := range attributes {
		if a.GetKey() == key {
			return a.GetValue().GetStringValue()
		}
	}
	return ""
}

func TestTracingExportsASpanForEachCall(t *testing.T) {
	t.Parallel()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	received, server := &collector{spans: map[string]*tracepb.Span{}}, grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(server, received)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	w := newWorld(t)
	w.env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + listener.Addr().String(), "OTEL_SERVICE_NAME=ebs-csi-controller", "OTEL_BSP_SCHEDULE_DELAY=10"}
	plugin := w.start("controller", "--enable-otel-tracing")
	volume := w.create(plugin, w.createRequest("pvc-1"))
	const traceID = "0123456789abcdef0123456789abcdef"
	ctx := metadata.AppendToOutgoingContext(t.Context(), "traceparent", "00-"+traceID+"-0123456789abcdef-01")
	_, err = plugin.ControllerPublishVolume(ctx, w.publishRequest(volume.ID))
	require.NoError(t, err)

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		received.mu.Lock()
		defer received.mu.Unlock()
		span := received.spans[csi.Controller_ControllerPublishVolume_FullMethodName[1:]]
		assert.Equal(t, "ebs-csi-controller", received.service)
		assert.Equal(t, traceID, hex.EncodeToString(span.GetTraceId()), "the caller's trace goes on")
		assert.Equal(t, volume.ID, attribute(span.GetAttributes(), "ebs.volume"))
		assert.Equal(t, w.instance.ID, attribute(span.GetAttributes(), "ebs.instance"))
	}, patience, tick)
}
