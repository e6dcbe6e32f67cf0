package testbed

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// The kinds of a Chain's bolts.
const (
	// Relay passes each tuple on.
	Relay = "relay"
	// Library does so with a class that is only in LibraryJar.
	Library = "library"
	// Unreadable cannot be deserialized.
	Unreadable = "unreadable"
	// Unprepared throws "unprepared on purpose" in prepare.
	Unprepared = "unprepared"
)

// A Chain is all the versions of one name, for tests of deploys. Each has a spout that emits about 50 tuples a second, and
// keeps a journal of them. See java/ChainTopology.java.
type Chain struct {
	Name string

	t   testing.TB
	dir string
}

// NewChain prepares a name. Call it before starting supervisors, like NewTopology.
func (s *StormInstall) NewChain(t testing.TB, name string) *Chain {
	return &Chain{Name: name, t: t, dir: t.TempDir()}
}

// Args returns the JAR, CLASS and arguments that submit a version with these bolts.
func (c *Chain) Args(workers int, stages ...string) []string {
	c.t.Helper()
	return append([]string{testJar(c.t, topologiesJar), "ChainTopology", c.Name, strconv.Itoa(workers), c.dir}, stages...)
}

// FluxArgs is Args for a version with one Relay, which Flux builds from YAML.
func (c *Chain) FluxArgs(workers int) []string {
	c.t.Helper()
	flux, ok := installed("flux")
	if !ok {
		check(c.t, missing("Flux (needs Java 17, then `make tools`)"))
	}
	path := filepath.Join(c.t.TempDir(), "chain.yaml")
	check(c.t, os.WriteFile(path, fmt.Appendf(nil, `
name: %q
config: {topology.workers: %d}
spouts: [{id: numbers, className: ChainTopology$Numbers, constructorArgs: [%q], parallelism: 1}]
bolts: [{id: flux, className: ChainTopology$Stage, constructorArgs: [%q], parallelism: 2}]
streams: [{from: numbers, to: flux, grouping: {type: FIELDS, args: [number]}}]
`, c.Name, workers, c.dir, Relay), 0o644))
	return []string{testJar(c.t, topologiesJar), "org.apache.storm.flux.Flux", path, "--no-splash", "--jars", filepath.Join(flux, "flux-core.jar")}
}

// LibraryJar returns the path of the jar that a Library bolt needs.
func (c *Chain) LibraryJar() string {
	c.t.Helper()
	return testJar(c.t, libraryJar)
}

// A Stint is what one spout did from an activation to the next, or to its end.
type Stint struct {
	ID          string // of its topology
	Emits, Acks []time.Time
}

// Stints returns those that have emitted so far, in the order in which they began to.
func (c *Chain) Stints() []Stint {
	c.t.Helper()
	entries, err := os.ReadDir(c.dir)
	check(c.t, err)
	var stints []Stint
	for _, entry := range entries {
		id := strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name()))
		for line := range strings.Lines(readText(filepath.Join(c.dir, entry.Name()))) {
			if !strings.HasSuffix(line, "\n") {
				break // it is being written
			}
			event, stamp, _ := strings.Cut(strings.TrimSpace(line), " ")
			millis, err := strconv.ParseInt(stamp, 10, 64)
			check(c.t, err)
			switch last := len(stints) - 1; event {
			case "activate":
				stints = append(stints, Stint{ID: id})
			case "emit":
				stints[last].Emits = append(stints[last].Emits, time.UnixMilli(millis))
			case "ack":
				stints[last].Acks = append(stints[last].Acks, time.UnixMilli(millis))
			}
		}
	}
	stints = slices.DeleteFunc(stints, func(s Stint) bool { return len(s.Emits) == 0 })
	slices.SortFunc(stints, func(a, b Stint) int { return cmp.Compare(a.Emits[0].UnixMilli(), b.Emits[0].UnixMilli()) })
	return stints
}

// Lost returns how many of a version's tuples have not been acked. It means that only once the version has ended.
func (c *Chain) Lost(id string) (lost int) {
	c.t.Helper()
	for _, stint := range c.Stints() {
		if stint.ID == id {
			lost += len(stint.Emits) - len(stint.Acks)
		}
	}
	return lost
}

// Overlaps returns how many times a version began to emit while another still did.
func (c *Chain) Overlaps() (overlaps int) {
	c.t.Helper()
	stints := c.Stints()
	for i, stint := range stints {
		for _, earlier := range stints[:i] {
			if earlier.ID != stint.ID && !earlier.Emits[len(earlier.Emits)-1].Before(stint.Emits[0]) {
				overlaps++
			}
		}
	}
	return overlaps
}

// LongestPause returns the longest time between two acks of any versions, of which the second came after since.
func (c *Chain) LongestPause(since time.Time) (longest time.Duration) {
	c.t.Helper()
	var acks []time.Time
	for _, stint := range c.Stints() {
		acks = append(acks, stint.Acks...)
	}
	slices.SortFunc(acks, time.Time.Compare)
	for i := 1; i < len(acks); i++ {
		if acks[i].After(since) {
			longest = max(longest, acks[i].Sub(acks[i-1]))
		}
	}
	return longest
}
