// Package stored reads and writes topologies' data in the blob store: their jars, code, confs, manifests and releases.
package stored

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// defineWait is how long a caller waits for topologies' blobs. Fetching goes on after that, for the next caller.
	defineWait    = 2 * time.Second
	parallelReads = 64

	topologyMemory limits.Name = "topology_memory"
)

// ErrNotFetched is the cause to give a context that bounds the wait for blobs.
var ErrNotFetched = errors.New("they have not arrived from the bucket yet")

// Definitions reads topologies' conf and code blobs. It decodes each version of them once, and keeps as many as its
// budget holds. The others are set aside as too large, until there is room.
type Definitions struct {
	store  *blobstore.Store
	read   ReadAll
	budget *limits.Budget

	mu    sync.Mutex
	known map[string]version // by id
}

// version is a definition and the contents that it was read from.
type version struct {
	definition *topology.Definition
	damage     error // in place of the definition
	conf, code blobstore.Content
	read       time.Time
	loan       *limits.Loan // for the definition
	wants      int64        // the memory that it was refused
}

// NewDefinitions returns Definitions that have read nothing yet.
func NewDefinitions(store *blobstore.Store, read ReadAll) *Definitions {
	budget := topologyMemory.NewBudget("topologies' confs and code", limits.AllMemory()/4)
	return &Definitions{store: store, read: read, budget: budget, known: map[string]version{}}
}

// Fill gives each topology its Definition or its Problem.
func (d *Definitions) Fill(ctx context.Context, topologies ...*topology.Topology) {
	ctx, cancel := context.WithTimeoutCause(ctx, defineWait, ErrNotFetched)
	defer cancel()
	InParallel(topologies, func(t *topology.Topology) { t.Definition, t.Problem = d.Get(ctx, t.ID) })
}

// Get returns what a topology's blobs say now. It returns the same pointer for as long as they do not change.
func (d *Definitions) Get(ctx context.Context, id string) (*topology.Definition, error) {
	records, err := OwnRecords(ctx, d.store, id)
	if err != nil {
		return nil, unreadable(err)
	}
	return d.Among(ctx, id, records)
}

// OwnRecords returns the records of those of a topology's own three blobs that exist.
func OwnRecords(ctx context.Context, store *blobstore.Store, id string) (records Records, err error) {
	for _, key := range slices.Sorted(slices.Values(topology.BlobKeys(id))) {
		record, err := store.Get(ctx, key)
		if err == nil {
			records = append(records, record)
		} else if !errors.Is(err, blobstore.ErrNotFound) {
			return nil, err
		}
	}
	return records, nil
}

// Among is Get as of the given records.
func (d *Definitions) Among(ctx context.Context, id string, records Records) (*topology.Definition, error) {
	if missing := records.Missing(topology.BlobKeys(id)...); missing != nil {
		return nil, unreadable(fmt.Errorf("%w: %q", blobstore.ErrNotFound, missing[0]))
	}
	v := versionAmong(id, records)
	known := d.versionOf(id)
	same := known.conf == v.conf && known.code == v.code
	if same && (known.wants == 0 || !d.hasRoom(known.wants)) {
		return known.definition, known.damage
	}
	if err := d.load(ctx, id, &v); err != nil {
		v.loan.Return()
		v.definition = nil
		v.damage = unreadable(err)
		if !errors.As(err, new(undecodable)) { // a missing object may be put back
			return nil, v.damage
		}
	}
	v = d.remember(id, v)
	return v.definition, v.damage
}

// load reads a version's definition, within the budget.
func (d *Definitions) load(ctx context.Context, id string, v *version) (err error) {
	v.loan = d.budget.Loan()
	if err := v.hold(v.conf.Size + v.code.Size); err != nil {
		return err
	}
	if v.definition, err = readDefinition(ctx, d.read, id, v.conf, v.code); err != nil {
		return err
	}
	return v.hold(limits.Weigh(v.definition))
}

// hold makes the loan that size.
func (v *version) hold(size int64) error {
	v.loan.Return()
	err := v.loan.Take(size)
	if err != nil {
		v.wants = size
	}
	return corrupt(err)
}

func (d *Definitions) hasRoom(size int64) bool {
	loan := d.budget.Loan()
	defer loan.Return()
	return loan.Take(size) == nil
}

// Admit holds room for a definition that is about to be committed, or refuses it. The caller returns the loan.
func (d *Definitions) Admit(definition *topology.Definition) (*limits.Loan, error) {
	loan := d.budget.Loan()
	if err := loan.Take(limits.Weigh(definition)); err != nil {
		return nil, fmt.Errorf("the topology is refused: %w", err)
	}
	return loan, nil
}

// Remember spares the reading of a definition that has just been committed with the records.
func (d *Definitions) Remember(definition *topology.Definition, records Records) *topology.Definition {
	v := versionAmong(definition.ID, records)
	v.definition = definition
	v.loan = d.budget.Loan()
	v.loan.Force(limits.Weigh(definition))
	return d.remember(definition.ID, v).definition
}

// needs returns the keys that a topology's blobs name. If one of the two is damaged, it returns those in the other.
func (d *Definitions) needs(ctx context.Context, id string, records Records) (keys []string, err error) {
	definition, err := d.Among(ctx, id, records)
	if err == nil {
		return definition.Needs(), nil
	} else if !Damaged(err) || tooLarge(err) {
		return nil, err
	}
	if r := records.Find(topology.ConfKey(id)); r != nil {
		if settings, err := readConf(ctx, d.read, r.Content); err == nil {
			keys = topology.MappedKeys(settings)
		}
	}
	if r := records.Find(topology.CodeKey(id)); r != nil {
		if code, err := readCode(ctx, d.read, r.Content); err == nil {
			keys = append(keys, topology.DependencyKeys(code)...)
		}
	}
	return keys, err
}

func versionAmong(id string, records Records) version {
	return version{conf: records.Find(topology.ConfKey(id)).Content, code: records.Find(topology.CodeKey(id)).Content}
}

func (d *Definitions) versionOf(id string) version {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.known[id]
}

// remember returns the version that was remembered first for the same contents.
func (d *Definitions) remember(id string, v version) version {
	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.known[id]
	if known.conf == v.conf && known.code == v.code && known.wants == 0 {
		v.loan.Return()
		return known
	}
	known.loan.Return()
	v.read = time.Now()
	d.known[id] = v
	return v
}

// CodeBlob returns the content of a topology's code, as last read.
func (d *Definitions) CodeBlob(id string) blobstore.Content { return d.versionOf(id).code }

// Retain frees what is kept about the topologies that are not live, by a listing that began at the given time.
func (d *Definitions) Retain(live map[string]bool, listed time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, v := range d.known {
		if !live[id] && v.read.Before(listed) {
			v.loan.Return()
			delete(d.known, id)
		}
	}
}
