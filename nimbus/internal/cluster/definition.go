package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// defineWait is how long a caller waits for topologies' blobs. Fetching goes on after that, for the next caller.
	defineWait        = 2 * time.Second
	maxDefinitionSize = 100 << 20
)

// Definition is what a topology's conf and code blobs say.
type Definition struct {
	*topology.Topology
	ConfBlob, CodeBlob blobstore.Content
}

// define gives each topology its Definition or its Problem.
func (s *State) define(ctx context.Context, topologies []*Topology) {
	ctx, cancel := context.WithTimeoutCause(ctx, defineWait, errors.New("they have not arrived from the bucket yet"))
	defer cancel()
	var group errgroup.Group
	group.SetLimit(64)
	for _, t := range topologies {
		group.Go(func() error {
			t.Definition, t.Problem = s.Define(ctx, t.ID)
			return nil
		})
	}
	_ = group.Wait()
}

// Define reads a topology's blobs, and decodes them unless they are those that it decoded last time.
func (s *State) Define(ctx context.Context, id string) (_ *Definition, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("its blobs cannot be read: %w", err)
		}
	}()
	var contents [3]blobstore.Content
	for i, key := range []string{topology.ConfKey(id), topology.CodeKey(id), topology.JarKey(id)} {
		record, err := s.store.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		contents[i] = record.Content
	}
	d := &Definition{ConfBlob: contents[0], CodeBlob: contents[1]}
	s.mu.Lock()
	known := s.definitions[id]
	s.mu.Unlock()
	if known != nil && known.ConfBlob == d.ConfBlob && known.CodeBlob == d.CodeBlob {
		return known, nil
	}
	if d.Topology, err = s.decodeDefinition(ctx, id, d); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.definitions[id] = d
	return d, nil
}

// Forget frees what is kept about a topology that has been removed.
func (s *State) Forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.definitions, id)
}

func (s *State) decodeDefinition(ctx context.Context, id string, d *Definition) (*topology.Topology, error) {
	var settings conf.Map
	data, err := s.readBlob(ctx, d.ConfBlob)
	if err == nil {
		settings, err = conf.ParseJSON(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", topology.ConfKey(id), err)
	}
	code, err := s.decodeCode(ctx, id, d.CodeBlob)
	if err != nil {
		return nil, err
	}
	return topology.New(id, settings, code)
}

// Code reads a topology's code alone. If it cannot be decoded, the error is blobstore.ErrCorrupt.
func (s *State) Code(ctx context.Context, id string) (*wire.StormTopology, error) {
	record, err := s.store.Get(ctx, topology.CodeKey(id))
	if err != nil {
		return nil, err
	}
	return s.decodeCode(ctx, id, record.Content)
}

func (s *State) decodeCode(ctx context.Context, id string, content blobstore.Content) (*wire.StormTopology, error) {
	code := new(wire.StormTopology)
	data, err := s.readBlob(ctx, content)
	if err == nil {
		err = corrupt(wire.Unmarshal(data, code))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", topology.CodeKey(id), err)
	}
	return code, nil
}

func corrupt(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", blobstore.ErrCorrupt, err)
}

func (s *State) readBlob(ctx context.Context, content blobstore.Content) ([]byte, error) {
	if content.Size > maxDefinitionSize {
		return nil, corrupt(fmt.Errorf("it has %d bytes, and the limit is %d", content.Size, maxDefinitionSize))
	}
	data, err := s.mirror.ReadAll(ctx, content)
	if err != nil {
		return nil, err
	}
	data, err = wire.Decompress(data)
	return data, corrupt(err)
}
