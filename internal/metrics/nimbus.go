package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// Nimbus is all the metrics of one server: its own, its store's and the Go runtime's.
type Nimbus struct {
	set
	Uploaded, Downloaded             prometheus.Counter
	Terms, Assignments, FailedPushes prometheus.Counter
	Removals                         prometheus.Counter
	Rounds                           Task
	Limits                           *Limits

	calls   *prometheus.CounterVec
	latency *prometheus.HistogramVec
}

// NewNimbus returns metrics at zero, beside the store's.
func NewNimbus(store *Store) *Nimbus {
	s := newSet()
	s.MustRegister(store, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Nimbus{
		set:          s,
		Uploaded:     s.counter("uploaded_bytes_total", "Bytes of blobs and jars taken from clients."),
		Downloaded:   s.counter("downloaded_bytes_total", "Bytes of blobs served to clients."),
		Terms:        s.counter("leader_terms_total", "Times that this Nimbus has become the leader."),
		Removals:     s.counter("election_removals_total", "Nimbuses that this one has found dead and removed from the election."),
		Assignments:  s.counter("assignments_total", "New or changed assignments written."),
		FailedPushes: s.counter("assignment_push_failures_total", "Pushes of assignments that a supervisor did not take."),
		Rounds:       s.task("scheduling", "scheduling rounds"),
		Limits:       store.Limits,
		calls:        s.counters("calls_total", "Thrift calls answered.", "method", "outcome"),
		latency:      s.timers("call_duration_seconds", "Time from a whole request to its encoded reply.", "method"),
	}
}

// Outcome is how a call ended.
type Outcome int

// The outcomes.
const (
	OK       Outcome = iota
	Rejected         // with an answer that clients expect, such as a missing key
	Denied
	Failed
)

var outcomes = [...]string{OK: "ok", Rejected: "rejected", Denied: "denied", Failed: "failed"}

// Method holds the series of one Thrift method, so that a call looks nothing up and allocates nothing.
type Method struct {
	calls   [len(outcomes)]prometheus.Counter
	latency prometheus.Observer
}

// Method takes a name from the service's definition, never from a request.
func (n *Nimbus) Method(name string) *Method {
	m := &Method{latency: n.latency.WithLabelValues(name)}
	for i, outcome := range outcomes {
		m.calls[i] = n.calls.WithLabelValues(name, outcome)
	}
	return m
}

// Called records a call that has just ended.
func (m *Method) Called(began time.Time, outcome Outcome) {
	m.calls[outcome].Inc()
	m.latency.Observe(time.Since(began).Seconds())
}
