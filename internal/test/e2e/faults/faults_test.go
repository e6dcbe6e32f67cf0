package faults

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

var (
	seed          = flag.Uint64("seed", 1, "chooses the faults and the operations")
	duration      = flag.Duration("duration", 40*time.Second, "how long to inject faults; each kind comes at least once")
	rate          = flag.Int("rate", 30, "operations on blobs in a second")
	minFaults     = flag.Int("min-faults", 0, "fail with fewer faults")
	minOperations = flag.Int("min-operations", 300, "fail with fewer operations that got a definite answer")
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestClusterSurvivesFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("takes over a minute")
	}
	t.Logf("seed %d", *seed)
	c := newCluster(t)
	idle := c.measureIdle()

	load := newWorkload(c)
	load.submitLasting()
	faults := &nemesis{cluster: c, rand: random(0)}
	stop := load.start()
	defer stop()
	lasted := faults.run(*duration)
	stop()
	t.Logf("seed %d, %v\nfaults:%s\noperations on blobs:%s\noperations on topologies:%s\nreplies lost after a write:%s",
		*seed, lasted.Round(time.Second), &faults.injected, &load.outcomes, &load.changes, &c.lostReplies)
	t.Logf("uploads of one content to key after key:%s", &load.repeats)
	load.checkSharing()
	c.checkRemovals()
	if n := faults.injected.total(); n < *minFaults {
		t.Errorf("%d faults, want at least %d", n, *minFaults)
	}
	if n := load.outcomes.total(string(succeeded), string(refused)); n < *minOperations {
		t.Errorf("%d operations got a definite answer, want at least %d", n, *minOperations)
	}

	c.awaitHealth()
	load.changeLasting()
	topologies := load.readTopologies()
	load.checkDeploys()
	c.awaitManifests()
	load.awaitCleanUp(topologies)
	blobs := load.readEverything(topologies)
	checkHistories(t, load.keys)
	c.checkContent()
	if t.Failed() {
		return
	}
	c.awaitTidy(idle, len(blobs), topologies)
	c.checkResources(idle)

	c.loseAllButTheBucket()
	survivors := load.recoverAll(topologies)
	c.start()
	restored := load.readTopologies()
	restored.checkRecovered(t, survivors)
	if t.Failed() {
		return
	}
	load.awaitWorkers(survivors)
	load.awaitCleanUp(survivors)
	recovered := load.readEverything(survivors)
	for _, k := range load.keys {
		if got, want := recovered[k.name], blobs[k.name]; got != want {
			t.Errorf("%s was recovered as %+v, want %+v", k.name, got, want)
		}
	}
	c.checkContent()
	t.Logf("recovered %d blobs; %d deleted keys stayed so", len(recovered), len(load.keys)-len(recovered))
	t.Logf("recovered %d topologies; %d names stayed free", len(restored), len(load.owners)-len(restored))

	load.killAll()
	load.deleteAll(recovered)
	c.awaitTidy(idle, 0, nil)
	load.awaitWorkers(nil)
}

// soaking reports whether the run is long enough for faults that wait for a deploy.
func soaking() bool { return *duration > time.Minute }

// random returns one of the seed's independent streams.
func random(stream int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(stream))) }

// tally counts events by name.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name]++
}

// total adds up the names with any of the suffixes, or all if none is given.
func (t *tally) total(suffixes ...string) (total int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, n := range t.counts {
		if suffixes == nil || slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(name, s) }) {
			total += n
		}
	}
	return total
}

func (t *tally) String() string {
	text := fmt.Sprint(" ", t.total())
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(t.counts)) {
		text += fmt.Sprintf("\n%8d %s", t.counts[name], name)
	}
	return text
}
