package schedule

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// Blacklist is what one round tells the next about failures. The zero value is empty. It is never
// modified once a round has returned it.
type Blacklist struct {
	records  map[string]record             // by node id
	barred   map[string]time.Time          // hosts, and until when
	withheld map[assignment.Slot]time.Time // dead workers' ports, and until when
	causes   map[string]string             // the last strike of each host that was barred in this round
}

// A Bar is the beginning or the end of a host's time on the blacklist.
type Bar struct {
	Host   string
	Ended  bool
	Reason string
}

// since returns how the bars differ from those of the round before.
func (b Blacklist) since(before Blacklist, now time.Time) (bars []Bar) {
	for host := range b.barred {
		if !before.Bars(host) {
			bars = append(bars, Bar{Host: host, Reason: b.causes[host]})
		}
	}
	for host, until := range before.barred {
		switch {
		case b.Bars(host):
		case until.After(now):
			bars = append(bars, Bar{Host: host, Ended: true, Reason: "its slots are needed"})
		default:
			bars = append(bars, Bar{Host: host, Ended: true, Reason: "its time is up"})
		}
	}
	slices.SortFunc(bars, func(a, b Bar) int { return cmp.Compare(a.Host, b.Host) })
	return bars
}

// Bars reports whether the host was barred from new workers when the round ended.
func (b Blacklist) Bars(host string) bool {
	_, ok := b.barred[host]
	return ok
}

// A record is a supervisor's recent conduct. Its slices are shared between rounds.
type record struct {
	host     string
	ports    []int64   // those that it is known to have
	seen     time.Time // when it was last there
	complete time.Time // when it last offered all the ports
	strikes  []time.Time
}

// strikeRules is the blacklist.scheduler.* settings.
type strikeRules struct {
	interval, tolerance, resume time.Duration
	strikes                     int
	badPorts, failedPushes      bool
}

func readStrikeRules(settings *conf.Settings) strikeRules {
	const prefix, badPorts = "blacklist.scheduler.", "assume.supervisor.bad.based.on.bad.slot"
	c := settings.Storm
	number := func(key string, fallback float64) float64 {
		if n, ok := c.Float(prefix + key); ok {
			return min(n, math.MaxInt32)
		}
		return fallback
	}
	return strikeRules{
		interval:     settings.MonitorInterval,
		tolerance:    time.Duration(number("tolerance.time.secs", 300)) * time.Second,
		resume:       time.Duration(number("resume.time.secs", 1800)) * time.Second,
		strikes:      int(number("tolerance.count", 3)),
		badPorts:     c[prefix+badPorts] == nil || c.Bool(prefix+badPorts),
		failedPushes: c.Bool(prefix + "enable.send.assignment.failures"),
	}
}

// advance returns the snapshot's Blacklist brought up to date, given the slots of dead workers.
func (p strikeRules) advance(s Snapshot, dead []assignment.Slot) Blacklist {
	b := Blacklist{
		records:  make(map[string]record, len(s.Supervisors)),
		barred:   unexpired(s.Blacklist.barred, s.Now),
		withheld: unexpired(s.Blacklist.withheld, s.Now),
		causes:   map[string]string{},
	}
	faults := map[string]string{} // by node id
	for id, supervisor := range s.Supervisors {
		if supervisor == nil {
			continue
		}
		r := s.Blacklist.records[id]
		if complete := r.observe(supervisor, s.Now, p.tolerance); !complete && p.badPorts {
			faults[id] = portWithdrawn
		}
		b.records[id] = r
	}
	for id, r := range s.Blacklist.records {
		if s.Supervisors[id] == nil && s.Now.Sub(r.seen) <= p.tolerance {
			b.records[id] = r
			faults[id] = supervisorGone
		}
	}
	for _, slot := range dead {
		b.withheld[slot] = s.Now.Add(p.interval)
		if p.badPorts {
			faults[slot.Node] = workerTimedOut
		}
	}
	if p.failedPushes {
		for _, id := range s.FailedPushes {
			faults[id] = cmp.Or(faults[id], pushFailed)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(faults)) {
		if !s.Drained[b.records[id].host] { // it is expected to go down
			p.strike(b, id, faults[id], s.Now)
		}
	}
	return b
}

// observe notes a live supervisor, and reports whether it offers all its known ports. Ports that have
// been lacking for longer than the tolerance are forgotten.
func (r *record) observe(s *wire.SupervisorInfo, now time.Time, tolerance time.Duration) bool {
	r.host, r.seen = s.Hostname, now
	lacking := func(port int64) bool { return !slices.Contains(s.Meta, port) }
	if now.Sub(r.complete) <= tolerance && !slices.Equal(r.ports, s.Meta) && slices.ContainsFunc(r.ports, lacking) {
		return false
	}
	r.ports, r.complete = s.Meta, now
	return true
}

// strike counts a fault against a known supervisor, unless one has been counted within the interval.
func (p strikeRules) strike(b Blacklist, id, fault string, now time.Time) {
	r, known := b.records[id]
	if !known || len(r.strikes) > 0 && now.Sub(r.strikes[len(r.strikes)-1]) < p.interval {
		return
	}
	recent := slices.DeleteFunc(slices.Clone(r.strikes), func(t time.Time) bool { return now.Sub(t) >= p.tolerance })
	r.strikes = append(recent, now)
	b.records[id] = r
	if len(r.strikes) >= p.strikes && !b.Bars(r.host) {
		b.barred[r.host] = now.Add(p.resume)
		b.causes[r.host] = fault
	}
}

// unexpired returns a copy of deadlines without those that have come.
func unexpired[K comparable](deadlines map[K]time.Time, now time.Time) map[K]time.Time {
	left := make(map[K]time.Time, len(deadlines))
	for key, deadline := range deadlines {
		if deadline.After(now) {
			left[key] = deadline
		}
	}
	return left
}
