package faults

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

const (
	// memoryMargin allows for code paged in and for heap that Go has not handed back yet.
	memoryMargin = 32 << 20
	// goroutineMargin allows for periodic work that is under way at the moment of the dump.
	goroutineMargin = 8

	deadlinesDir = "/nimbo/deadlines"
	deploysDir   = "/nimbo/deploys"
)

// baseline is what a fresh, idle cluster has. A process's figures are the highest of the three, so a leader's.
type baseline struct {
	znodes     map[string]int // by directory
	rss        int64
	goroutines int
}

// measureIdle restarts the Nimbos, because counting their goroutines ends them.
func (c *cluster) measureIdle() baseline {
	idle := baseline{znodes: c.countZnodes()}
	for _, n := range c.nodes {
		idle.rss = max(idle.rss, n.rss())
	}
	for _, creators := range c.quit() {
		idle.goroutines = max(idle.goroutines, creators.total())
	}
	c.start()
	return idle
}

// countZnodes leaves out the lists of copies, of which each Nimbo has up to sixteen, and the history of killed
// topologies, which is meant to stay.
func (c *cluster) countZnodes() map[string]int {
	counts := map[string]int{}
	for name := range c.Znodes("/") {
		counts[path.Dir(name)]++
	}
	if counts["/nimbo/copies"] <= 16*nimbos {
		delete(counts, "/nimbo/copies")
	}
	delete(counts, "/nimbo/history")
	return counts
}

// awaitTidy waits until nothing is stored but the baseline, the given number of clients' blobs, the topologies and
// the releases that are to be kept.
func (c *cluster) awaitTidy(idle baseline, blobs int, topologies snapshots) {
	want := maps.Clone(idle.znodes)
	for _, s := range topologies {
		blobs += len(s.blobs) + 1 // and its manifest
		for _, dir := range []string{"/storms", "/assignments", "/workerbeats", "/errors"} {
			want[dir]++
		}
		if s.status == killed || s.status == rebalancing {
			want[deadlinesDir]++
		}
	}
	c.await(fmt.Sprintf("nothing to be left but %d blobs and the releases", blobs), func() error {
		releases, retired, err := c.countReleases(topologies)
		errs := []error{err}
		blobs := blobs + keysOfRelease*releases
		want[blobsDir] = blobs
		want["/nimbo/retired"] = retired
		want[deploysDir] = c.countDeploys(topologies)
		maps.DeleteFunc(want, func(_ string, n int) bool { return n == 0 })
		if got := c.countZnodes(); !maps.Equal(got, want) {
			errs = append(errs, fmt.Errorf("znodes by directory: got %v, want %v", got, want))
		}
		objects := c.Objects("objects/")
		current, err := c.currentObjects() // fewer than the blobs, since equal content is shared
		if err != nil || !slices.Equal(slices.Sorted(maps.Keys(objects)), slices.Sorted(maps.Keys(current))) {
			errs = append(errs, err, fmt.Errorf("the bucket's %d objects are not the %d that keys have", len(objects), len(current)))
		}
		// The newest record stays, even if it is a tombstone.
		if records := len(c.Objects("records/")); records != blobs+1 && (records != blobs || blobs == 0) {
			errs = append(errs, fmt.Errorf("%d records", records))
		}
		if uploads := c.Multiparts(); len(uploads) > 0 {
			errs = append(errs, fmt.Errorf("multipart uploads: %v", uploads))
		}
		for _, n := range c.nodes {
			files, err := os.ReadDir(filepath.Join(n.Dir, "blobs", "nimbo"))
			drive.Must(c.t, err)
			for _, file := range files {
				if !current["objects/"+file.Name()] && file.Name() != "lock" {
					errs = append(errs, fmt.Errorf("%s has the file %s", n.Addr, file.Name()))
				}
			}
		}
		return errors.Join(errs...)
	})
}

// checkResources compares the processes that have served the load with fresh ones, and ends them.
func (c *cluster) checkResources(idle baseline) {
	var rss []int64
	c.await("memory to be handed back", func() error {
		rss = nil
		for _, n := range c.nodes {
			rss = append(rss, n.rss())
		}
		if most := slices.Max(rss); most > idle.rss+memoryMargin {
			return fmt.Errorf("a Nimbo has %d MiB resident, and a fresh one %d", most>>20, idle.rss>>20)
		}
		return nil
	})
	for i, creators := range c.quit() {
		c.t.Logf("Nimbo %d has %d MiB resident and %d goroutines; a fresh leader has %d and %d",
			i, rss[i]>>20, creators.total(), idle.rss>>20, idle.goroutines)
		if creators.total() > idle.goroutines+goroutineMargin {
			c.t.Errorf("Nimbo %d has leaked goroutines. By creator:%s", i, creators)
		}
	}
}

var (
	residentSize = regexp.MustCompile(`VmRSS:\s*(\d+) kB`)
	createdBy    = regexp.MustCompile(`(?m)^created by (\S+)`)
)

// rss is zero on a system without /proc.
func (n *node) rss() (bytes int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.Pid()))
	if match := residentSize.FindSubmatch(status); match != nil {
		bytes, _ = strconv.ParseInt(string(match[1]), 10, 64)
	}
	return bytes << 10
}

// quit ends the Nimbos with SIGQUIT, and counts the goroutines in each one's dump by their creator. It leaves out the
// runtime's, and those of the bounded pool of connections to the bucket.
func (c *cluster) quit() (dumps []*tally) {
	for _, n := range c.nodes {
		drive.Must(c.t, syscall.Kill(n.Pid(), syscall.SIGQUIT))
	}
	for _, n := range c.nodes {
		n.Wait()
		log, creators := n.Log(), &tally{}
		for _, match := range createdBy.FindAllStringSubmatch(log[max(strings.LastIndex(log, "SIGQUIT"), 0):], -1) {
			if creator := match[1]; !strings.HasPrefix(creator, "runtime.") && creator != "net/http.(*Transport).dialConn" {
				creators.add(creator)
			}
		}
		if creators.total() == 0 {
			c.t.Fatalf("%s dumped no goroutines", n.Addr)
		}
		dumps = append(dumps, creators)
	}
	return dumps
}
