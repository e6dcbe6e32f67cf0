package faults

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// endings are the names that last through the faults untouched, and the changes that each gets afterwards. They make
// sure that the recovery meets every state, and manifests that no new leader has had a chance to correct.
var endings = map[string][]change{
	"untouched":   nil,
	"paused":      {{verb: deactivate}},
	"resized":     {{verb: rebalance, shape: shape{workers: 2, executors: 3}}},
	"overridden":  {{verb: rebalance, shape: shape{workers: 3, executors: 2, mark: 2}}},
	"rebalancing": {{verb: deactivate}, {verb: rebalance, shape: shape{workers: 3, executors: 4, mark: 2}, waitSecs: longWait}},
	"dying":       {{verb: kill, waitSecs: longWait}},
	"dead":        {{verb: kill}},
}

func (w *workload) submitLasting() {
	for _, name := range slices.Sorted(maps.Keys(endings)) {
		w.newOwner(name).ensure(change{verb: submit, submission: 1, shape: shape{workers: 1, executors: 1, mark: 1}})
	}
}

func (w *workload) changeLasting() {
	for _, o := range w.owners {
		for _, c := range endings[o.name] {
			o.ensure(c)
		}
	}
}

// ensure repeats a change on a healthy cluster, until it is acknowledged or an earlier try has made it impossible.
func (o *owner) ensure(c change) {
	o.await(fmt.Sprintf("%s of %s", c.verb, o.name), func() error {
		if err := o.findLeader(); err != nil {
			return err
		}
		result, err := o.perform(c)
		if result == refused {
			return nil
		}
		return err
	})
}

// settle waits until no short wait or deploy is pending and the topology is assigned, and returns what is seen then.
func (o *owner) settle() (seen sighting) {
	o.await(o.name+" to settle", func() (err error) {
		if seen, err = o.read(); err != nil || o.broken {
			return err
		}
		if slices.ContainsFunc(o.model.states, func(t topology) bool { return t.due || t.stage != "" }) {
			return fmt.Errorf("it is still %s", seen.status)
		}
		if seen.id != "" && seen.status != killed && seen.executors == 0 {
			return fmt.Errorf("%s has no assignment", seen.id)
		}
		return nil
	})
	return seen
}

// A snapshot is all that a recovery has to bring back of a topology.
type snapshot struct {
	sighting
	base     string            // its StormBase, which has any pending action
	deadline int64             // of that action, in Unix milliseconds
	blobs    map[string]string // the hash, version and ACL of each
}

// snapshots has the names that are taken.
type snapshots map[string]snapshot

func (s snapshots) keys() (keys []string) {
	for _, t := range s {
		keys = append(keys, drive.TopologyKeys(t.id)...)
	}
	return keys
}

// checkRecovered reports each way in which a name differs from what it was.
func (s snapshots) checkRecovered(t *testing.T, want snapshots) {
	for name, was := range want {
		now, exists := s[name]
		if !exists {
			t.Errorf("%s was not recovered", was.id)
			continue
		}
		drive.Equal(t, name+" as the leader has it", now.sighting, was.sighting)
		drive.Equal(t, name+"'s StormBase", now.base, was.base)
		drive.Equal(t, name+"'s deadline", now.deadline, was.deadline)
		drive.Equal(t, name+"'s blobs", now.blobs, was.blobs)
	}
	for name, now := range s {
		if _, wanted := want[name]; !wanted {
			t.Errorf("%s was killed, but has come back", now.id)
		}
	}
}

// readTopologies waits for each name to settle, and makes sure that no other topology is in ZooKeeper.
func (w *workload) readTopologies() snapshots {
	all := snapshots{}
	for _, o := range w.owners {
		if seen := o.settle(); seen.id != "" {
			all[o.name] = snapshot{sighting: seen, blobs: o.readBlobs(seen)}
		}
		o.close() // or it would count as a leak
	}
	w.await("one version of each name", func() error { // the standby of a killed name can outlast it
		if bases := w.Znodes(wire.StormsDir); len(bases) != len(all) {
			return fmt.Errorf("ZooKeeper has %v for the names %v", slices.Sorted(maps.Keys(bases)), slices.Sorted(maps.Keys(all)))
		}
		return nil
	})
	bases := w.Znodes(wire.StormsDir)
	deadlines := w.Znodes(deadlinesDir)
	for name, s := range all {
		var base wire.StormBase
		drive.Must(w.t, wire.Unmarshal(bases[wire.StormsDir+"/"+s.id].Data, &base))
		text, err := json.Marshal(&base)
		drive.Must(w.t, err)
		s.base = string(text)
		if znode, pending := deadlines[deadlinesDir+"/"+s.id]; pending {
			var deadline struct{ Time time.Time }
			drive.Must(w.t, json.Unmarshal(znode.Data, &deadline))
			s.deadline = deadline.Time.UnixMilli()
		}
		all[name] = s
	}
	return all
}

func (o *owner) readBlobs(seen sighting) map[string]string {
	blobs := map[string]string{}
	o.await("the blobs of "+seen.id, func() error {
		c, err := drive.TryDial(o.t, o.node.Addr, rpc.Options{})
		if err != nil {
			return err
		}
		defer c.Close()
		for _, key := range drive.TopologyKeys(seen.id) {
			data, err := c.TryGet(key)
			if err != nil {
				return err
			}
			if key == drive.JarKey(seen.id) && !bytes.Equal(data, o.jar(seen.Submission)) {
				o.t.Errorf("%s is %q, want %q", key, data, o.jar(seen.Submission))
			}
			meta, err := c.GetBlobMeta(o.ctx, key)
			if err != nil {
				return err
			}
			text, err := json.Marshal(meta)
			drive.Must(o.t, err)
			blobs[key] = fmt.Sprintf("SHA-256 %x %s", sha256.Sum256(data), text)
		}
		return nil
	})
	return blobs
}

// recoverAll runs `nimbo recover`, and expects it to restore just the topologies that were not killed. It returns those.
func (w *workload) recoverAll(before snapshots) (want snapshots) {
	var out []byte
	w.await("nimbo recover", func() (err error) {
		if out, err = w.run(w.nodes[0], "recover", "--json"); err != nil && len(out) > 0 {
			w.t.Fatal(err)
		}
		return err
	})
	var report struct {
		Topologies []struct{ ID, Outcome, Status string }
	}
	drive.Must(w.t, json.Unmarshal(out, &report))
	restored := map[string]string{}
	for _, t := range report.Topologies {
		if t.Outcome == "restored" {
			restored[t.ID] = t.Status
		}
	}

	want = snapshots{}
	statuses := map[string]string{}
	for _, o := range w.owners {
		if s := before[o.name]; s.status == killed {
			o.model = newLifecycle() // a recovery ends the wait
		} else if s.id != "" {
			want[o.name] = s
			statuses[s.id] = s.status
		}
	}
	drive.Equal(w.t, "what nimbo recover restored", restored, statuses)
	return want
}

// awaitCleanUp waits until no blob is listed of a topology that has ended.
func (w *workload) awaitCleanUp(live snapshots) {
	c := w.newClient(0, w.nodes[0])
	defer c.close()
	c.insist("the clean-up of ended topologies", func() error {
		keys, err := c.list()
		for _, key := range keys {
			if !strings.HasPrefix(key, keyPrefix) && !slices.Contains(live.keys(), key) {
				return fmt.Errorf("%s is still listed", key)
			}
		}
		return err
	})
}

// awaitWorkers waits until the supervisors run the topologies' workers, and no others.
func (w *workload) awaitWorkers(topologies snapshots) {
	want := map[string]int32{}
	for _, s := range topologies {
		want[s.id] = s.workers
	}
	w.await("the supervisors to follow", func() error {
		got := map[string]int32{}
		for _, s := range w.supervisors {
			for _, worker := range s.Workers("") {
				got[worker.Topology]++
			}
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("workers: got %v, want %v", got, want)
		}
		return nil
	})
}

func (w *workload) killAll() {
	for _, o := range w.owners {
		o.ensure(change{verb: kill})
		o.close()
	}
}
