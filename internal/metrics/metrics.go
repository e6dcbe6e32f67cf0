// Package metrics defines what Nimbo measures. docs/monitoring.md describes each metric.
//
// Nothing is global, so one process can run several servers. No label takes a value that a client chooses.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const prefix = "nimbo_"

// latencies reach from a call answered from memory to one that waits for a large upload.
var latencies = []float64{.0005, .002, .01, .05, .25, 1, 5, 30}

// set is a group of metrics. It is a prometheus.Collector, so one set can include another.
type set struct{ *prometheus.Registry }

func newSet() set { return set{prometheus.NewRegistry()} }

func (s set) counter(name, help string) prometheus.Counter {
	return s.counters(name, help).WithLabelValues()
}

func (s set) counters(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(s).NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
}

func (s set) timers(name, help string, labels ...string) *prometheus.HistogramVec {
	return promauto.With(s).NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: latencies}, labels)
}

// Gauge adds a metric that is read at each scrape. Read must not wait for ZooKeeper or the bucket: metrics matter most
// when they are down.
func (s set) Gauge(name, help string, read func() float64) {
	promauto.With(s).NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, read)
}

// LabelledGauge adds one series of a Gauge that has a label.
func (s set) LabelledGauge(name, help, label, value string, read func() float64) {
	promauto.With(s).NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help, ConstLabels: prometheus.Labels{label: value}}, read)
}

// Flag adds a Gauge that is 1 or 0.
func (s set) Flag(name, help string, read func() bool) {
	s.Gauge(name, help, func() float64 {
		if read() {
			return 1
		}
		return 0
	})
}

// Task measures the runs of a piece of background work.
type Task struct {
	duration prometheus.Observer
	failures prometheus.Counter
}

func (s set) task(name, what string) Task {
	return Task{
		duration: s.timers(name+"_duration_seconds", "Time taken by "+what+".").WithLabelValues(),
		failures: s.counter(name+"_failures_total", "Failed "+what+"."),
	}
}

// Ran records a run that has just ended.
func (t Task) Ran(began time.Time, err error) {
	t.duration.Observe(time.Since(began).Seconds())
	if err != nil {
		t.failures.Inc()
	}
}
