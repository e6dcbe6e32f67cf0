package stored

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Manifest is a manifest's key as the store has it.
type Manifest struct {
	Record *blobstore.Record
	// Value is what it says, unless there is a Problem.
	Value   topology.Manifest
	Problem error
}

// Readable reports whether there is a manifest, and it has a Value.
func (m Manifest) Readable() bool { return m.Record != nil && m.Problem == nil }

// Before reports whether the manifest was last committed before the recovery that began the generation. Such a
// manifest is newer than what ZooKeeper has, and is for `nimbo recover` to act on.
func (m Manifest) Before(generation int64) bool { return m.Record.Revision.Generation < generation }

// Manifests reads the manifests of topologies and of releases. It decodes each version of one once.
type Manifests struct {
	read ReadAll

	mu       sync.Mutex
	known    map[string]Manifest // by id
	releases map[string]Release  // by id
}

// NewManifests returns Manifests that have read nothing yet.
func NewManifests(read ReadAll) *Manifests {
	return &Manifests{read: read, known: map[string]Manifest{}, releases: map[string]Release{}}
}

// Read returns the manifest that a record points at.
func (ms *Manifests) Read(ctx context.Context, record *blobstore.Record) Manifest {
	id := strings.TrimPrefix(record.Key, topology.ManifestPrefix)
	ms.mu.Lock()
	known, ok := ms.known[id]
	ms.mu.Unlock()
	if ok && known.Record.Content == record.Content {
		return Manifest{Record: record, Value: known.Value}
	}
	m := Manifest{Record: record}
	var data []byte
	err := decode(ctx, ms.read, record.Content, func(plain []byte) error {
		data = plain
		return nil
	})
	if err == nil {
		m.Value, err = topology.DecodeManifest(id, data) // which takes a turn of its own
		err = corrupt(err)
	}
	if err != nil {
		m.Problem = fmt.Errorf("its manifest cannot be read: %w", err)
		return m
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.known[id] = m
	return m
}

// Inventory reads every manifest among the records.
func (ms *Manifests) Inventory(ctx context.Context, records Records, generation int64) *Inventory {
	inventory := &Inventory{Records: records, Generation: generation, Manifests: map[string]Manifest{}}
	var mu sync.Mutex
	InParallel(records.under(topology.ManifestPrefix), func(record *blobstore.Record) {
		m := ms.Read(ctx, record)
		mu.Lock()
		defer mu.Unlock()
		inventory.Manifests[strings.TrimPrefix(record.Key, topology.ManifestPrefix)] = m
	})
	ms.mu.Lock()
	defer ms.mu.Unlock()
	maps.DeleteFunc(ms.known, func(id string, _ Manifest) bool { return inventory.Manifests[id].Record == nil })
	return inventory
}

// InParallel calls f for each item, a bounded number at a time.
func InParallel[T any](items []T, f func(T)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(items), parallelReads) {
		workers.Go(func() {
			for i := int(next.Add(1)); i <= len(items); i = int(next.Add(1)) {
				f(items[i-1])
			}
		})
	}
	workers.Wait()
}
