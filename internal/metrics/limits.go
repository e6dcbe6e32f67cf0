package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/nimbo-project/nimbo/internal/limits"
)

// Limits counts what happens at the limits.
type Limits struct {
	refusals, reclaims *prometheus.CounterVec
}

func (s set) limits() *Limits {
	return &Limits{
		refusals: s.counters("limit_refusals_total", "Requests and connections refused at a limit.", "limit"),
		reclaims: s.counters("limit_reclaims_total", "Idle or abandoned things given up to make room at a limit.", "limit"),
	}
}

// Refused counts err if it is a refusal at a limit. A nil Limits counts nothing.
func (l *Limits) Refused(err error) {
	if name, ok := limits.Of(err); ok && l != nil {
		l.refusals.WithLabelValues(string(name)).Inc()
	}
}

// Reclaimed counts something that was given up to make room. A nil Limits counts nothing.
func (l *Limits) Reclaimed(name limits.Name) {
	if l != nil {
		l.reclaims.WithLabelValues(string(name)).Inc()
	}
}
