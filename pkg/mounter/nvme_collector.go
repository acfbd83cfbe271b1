package mounter

import (
	"cmp"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
)

const metricPrefix = "aws_ebs_csi_"

// volumeMetric is one figure of the statistics page.
type volumeMetric struct {
	desc      *prometheus.Desc
	valueType prometheus.ValueType
	value     func(*ebsStatistics) float64
}

type nvmeCollector struct {
	mounter     *Mounter
	mountPrefix string
	readPage    func(devicePath string) ([]byte, error)

	metrics                   []volumeMetric
	readLatency, writeLatency *prometheus.Desc
	scrapes, failures         prometheus.Counter
	duration                  prometheus.Histogram
	logFirstFailure           sync.Once
}

// NewNVMeCollector exports the statistics that EBS keeps for each volume mounted below mountPrefix.
// An empty prefix matches no volume.
func NewNVMeCollector(mountPrefix, instanceID string) prometheus.Collector {
	return newNVMeCollector(New(Options{}), mountPrefix, instanceID)
}

func newNVMeCollector(m *Mounter, mountPrefix, instanceID string) *nvmeCollector {
	instance := prometheus.Labels{"instance_id": instanceID}
	describe := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(metricPrefix+name, help, []string{"volume_id"}, instance)
	}
	counter := func(name, help string, value func(*ebsStatistics) float64) volumeMetric {
		return volumeMetric{describe(name, help), prometheus.CounterValue, value}
	}
	return &nvmeCollector{
		mounter:     m,
		mountPrefix: mountPrefix,
		readPage:    readEBSStatisticsPage,
		metrics: []volumeMetric{
			counter("read_ops_total", "Completed reads.", func(s *ebsStatistics) float64 { return float64(s.ReadOps) }),
			counter("write_ops_total", "Completed writes.", func(s *ebsStatistics) float64 { return float64(s.WriteOps) }),
			counter("read_bytes_total", "Bytes read.", func(s *ebsStatistics) float64 { return float64(s.ReadBytes) }),
			counter("write_bytes_total", "Bytes written.", func(s *ebsStatistics) float64 { return float64(s.WriteBytes) }),
			counter("read_seconds_total", "Time spent on completed reads.", func(s *ebsStatistics) float64 { return seconds(s.ReadTime) }),
			counter("write_seconds_total", "Time spent on completed writes.", func(s *ebsStatistics) float64 { return seconds(s.WriteTime) }),
			counter("exceeded_iops_seconds_total", "Time that demand was above the volume's IOPS.", func(s *ebsStatistics) float64 { return seconds(s.VolumeIOPSExceeded) }),
			counter("exceeded_tp_seconds_total", "Time that demand was above the volume's throughput.", func(s *ebsStatistics) float64 { return seconds(s.VolumeThroughputExceeded) }),
			counter("ec2_exceeded_iops_seconds_total", "Time that demand was above the instance's IOPS.", func(s *ebsStatistics) float64 { return seconds(s.InstanceIOPSExceeded) }),
			counter("ec2_exceeded_tp_seconds_total", "Time that demand was above the instance's throughput.", func(s *ebsStatistics) float64 { return seconds(s.InstanceThroughputExceeded) }),
			{describe("volume_queue_length", "Reads and writes waiting to complete."), prometheus.GaugeValue, func(s *ebsStatistics) float64 { return float64(s.QueueLength) }},
		},
		readLatency:  describe("read_io_latency_seconds", "Latency of reads. The sum is always 0."),
		writeLatency: describe("write_io_latency_seconds", "Latency of writes. The sum is always 0."),
		scrapes:      prometheus.NewCounter(prometheus.CounterOpts{Name: metricPrefix + "nvme_collector_scrapes_total", Help: "Collections of NVMe statistics.", ConstLabels: instance}),
		failures:     prometheus.NewCounter(prometheus.CounterOpts{Name: metricPrefix + "nvme_collector_errors_total", Help: "Failures to read NVMe statistics.", ConstLabels: instance}),
		duration:     prometheus.NewHistogram(prometheus.HistogramOpts{Name: metricPrefix + "nvme_collector_duration_seconds", Help: "Time taken to collect NVMe statistics.", ConstLabels: instance}),
	}
}

// Describe implements prometheus.Collector.
func (c *nvmeCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, metric := range c.metrics {
		descs <- metric.desc
	}
	for _, desc := range []*prometheus.Desc{c.readLatency, c.writeLatency, c.scrapes.Desc(), c.failures.Desc(), c.duration.Desc()} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector. One volume's failure does not hide the others.
func (c *nvmeCollector) Collect(out chan<- prometheus.Metric) {
	start := time.Now()
	disks, err := c.mountedDisks()
	c.countFailure(err)
	for volumeID, number := range disks {
		c.countFailure(c.collectVolume(out, volumeID, number))
	}
	c.scrapes.Inc()
	c.duration.Observe(time.Since(start).Seconds())
	out <- c.scrapes
	out <- c.failures
	out <- c.duration
}

func (c *nvmeCollector) countFailure(err error) {
	if err == nil {
		return
	}
	c.failures.Inc()
	c.logFirstFailure.Do(func() { klog.ErrorS(err, "Could not read NVMe statistics; further failures are only counted") })
}

// mountedDisks returns the disk of each EBS NVMe volume that is mounted, or published raw, below the prefix.
func (c *nvmeCollector) mountedDisks() (map[string]deviceNumber, error) {
	disks := map[string]deviceNumber{}
	if c.mountPrefix == "" {
		return disks, nil
	}
	prefix := strings.TrimSuffix(resolvePath(c.mountPrefix), "/") + "/"
	mounts, err := listMounts()
	for _, candidate := range mounts {
		if !strings.HasPrefix(candidate.Mountpoint, prefix) {
			continue
		}
		number := candidate.number()
		if candidate.FSType == "devtmpfs" || candidate.FSType == "tmpfs" {
			number = cmp.Or(candidate.rawDevice(), number)
		}
		dir := c.mounter.sys.diskDir(number)
		if volumeID := volumeAt(dir); volumeID != "" {
			disks[volumeID] = deviceNumber(readAttribute(dir, "dev"))
		}
	}
	return disks, err
}

func (c *nvmeCollector) collectVolume(out chan<- prometheus.Metric, volumeID string, number deviceNumber) error {
	dev, err := c.mounter.deviceFile(number)
	if err != nil {
		return err
	}
	page, err := c.readPage(dev.path)
	if err != nil {
		return err
	}
	stats, err := parseEBSStatistics(page)
	if err != nil {
		return err
	}
	for _, metric := range c.metrics {
		out <- prometheus.MustNewConstMetric(metric.desc, metric.valueType, metric.value(stats), volumeID)
	}
	for desc, histogram := range map[*prometheus.Desc]*ebsHistogram{c.readLatency: &stats.ReadLatency, c.writeLatency: &stats.WriteLatency} {
		total, buckets := histogram.cumulative()
		out <- prometheus.MustNewConstHistogram(desc, total, 0, buckets, volumeID)
	}
	return nil
}
