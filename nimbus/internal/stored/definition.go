// Package stored reads and writes what the blob store holds of topologies.
package stored

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// defineWait is how long a caller waits for topologies' blobs. Fetching goes on after that, for the next caller.
	defineWait    = 2 * time.Second
	maxBlobSize   = 100 << 20
	parallelReads = 64
)

// ReadAll returns the bytes of a content, verified.
type ReadAll func(context.Context, blobstore.Content) ([]byte, error)

// Definitions reads topologies' conf and code blobs. It decodes each version of them once.
type Definitions struct {
	store *blobstore.Store
	read  ReadAll

	mu    sync.Mutex
	known map[string]version // by id
}

// version is a definition and the contents that it was read from.
type version struct {
	definition *topology.Definition
	conf, code blobstore.Content
}

// NewDefinitions returns Definitions that have read nothing yet.
func NewDefinitions(store *blobstore.Store, read ReadAll) *Definitions {
	return &Definitions{store: store, read: read, known: map[string]version{}}
}

// Fill gives each topology its Definition or its Problem.
func (d *Definitions) Fill(ctx context.Context, topologies ...*topology.Topology) {
	ctx, cancel := context.WithTimeoutCause(ctx, defineWait, errors.New("they have not arrived from the bucket yet"))
	defer cancel()
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for _, t := range topologies {
		group.Go(func() error {
			t.Definition, t.Problem = d.Get(ctx, t.ID)
			return nil
		})
	}
	_ = group.Wait()
}

// Get returns what a topology's blobs say now. It returns the same pointer for as long as they do not change.
func (d *Definitions) Get(ctx context.Context, id string) (*topology.Definition, error) {
	definition, err := d.get(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("its blobs cannot be read: %w", err)
	}
	return definition, nil
}

func (d *Definitions) get(ctx context.Context, id string) (*topology.Definition, error) {
	var contents [3]blobstore.Content
	for i, key := range []string{topology.ConfKey(id), topology.CodeKey(id), topology.JarKey(id)} {
		record, err := d.store.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		contents[i] = record.Content
	}
	v := version{conf: contents[0], code: contents[1]}
	if known := d.versionOf(id); known.conf == v.conf && known.code == v.code {
		return known.definition, nil
	}
	var err error
	if v.definition, err = ReadDefinition(ctx, d.read, id, v.conf, v.code); err != nil {
		return nil, err
	}
	return d.remember(v), nil
}

func (d *Definitions) versionOf(id string) version {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.known[id]
}

// remember returns the definition that was remembered first for the same contents.
func (d *Definitions) remember(v version) *topology.Definition {
	d.mu.Lock()
	defer d.mu.Unlock()
	id := v.definition.ID
	if known := d.known[id]; known.conf != v.conf || known.code != v.code {
		d.known[id] = v
	}
	return d.known[id].definition
}

// CodeBlob returns the content of a topology's code, as last read.
func (d *Definitions) CodeBlob(id string) blobstore.Content { return d.versionOf(id).code }

// Retain frees what is kept about the topologies that are no longer live.
func (d *Definitions) Retain(live func(id string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.known, func(id string, _ version) bool { return !live(id) })
}

// Damaged reports whether err says that a blob is missing or wrong, rather than out of reach for now.
func Damaged(err error) bool {
	return errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, blobstore.ErrCorrupt)
}

// ReadDefinition decodes the contents of a topology's conf and code blobs.
func ReadDefinition(ctx context.Context, read ReadAll, id string, confBlob, codeBlob blobstore.Content) (*topology.Definition, error) {
	settings, err := readConf(ctx, read, confBlob)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", topology.ConfKey(id), err)
	}
	code, err := readCode(ctx, read, codeBlob)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", topology.CodeKey(id), err)
	}
	definition, err := topology.New(id, settings, code)
	return definition, corrupt(err)
}

func readConf(ctx context.Context, read ReadAll, content blobstore.Content) (conf.Map, error) {
	data, err := readCompressed(ctx, read, content)
	if err != nil {
		return nil, err
	}
	settings, err := conf.ParseJSON(data)
	return settings, corrupt(err)
}

func readCode(ctx context.Context, read ReadAll, content blobstore.Content) (*wire.StormTopology, error) {
	data, err := readCompressed(ctx, read, content)
	if err != nil {
		return nil, err
	}
	code := new(wire.StormTopology)
	if err := wire.Unmarshal(data, code); err != nil {
		return nil, corrupt(err)
	}
	return code, nil
}

func readCompressed(ctx context.Context, read ReadAll, content blobstore.Content) ([]byte, error) {
	if content.Size > maxBlobSize {
		return nil, corrupt(fmt.Errorf("it has %d bytes, and the limit is %d", content.Size, maxBlobSize))
	}
	data, err := read(ctx, content)
	if err != nil {
		return nil, err
	}
	data, err = wire.Decompress(data)
	return data, corrupt(err)
}

func corrupt(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", blobstore.ErrCorrupt, err)
}
