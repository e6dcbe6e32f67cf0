package stored

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// maxBlobSize is the most that Storm reads of a topology's conf or code.
const maxBlobSize = 100 << 20

// ReadAll returns the bytes of a content, verified.
type ReadAll func(context.Context, blobstore.Content) ([]byte, error)

// FromBucket returns the ReadAll of a process that keeps no local copies.
func FromBucket(store *blobstore.Store) ReadAll {
	return func(ctx context.Context, content blobstore.Content) ([]byte, error) {
		var data bytes.Buffer
		err := store.Copy(ctx, &data, content)
		return data.Bytes(), err
	}
}

// Damaged reports whether err says that a blob is missing or wrong, rather than out of reach for now.
func Damaged(err error) bool {
	return errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, blobstore.ErrCorrupt)
}

func readDefinition(ctx context.Context, read ReadAll, id string, confBlob, codeBlob blobstore.Content) (*topology.Definition, error) {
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

// undecodable is an ErrCorrupt about bytes that were read as they were committed, so that reading them again is in vain.
type undecodable struct{ error }

func (e undecodable) Unwrap() error { return e.error }

func unreadable(err error) error { return fmt.Errorf("its blobs cannot be read: %w", err) }

func corrupt(err error) error {
	if err == nil {
		return nil
	}
	return undecodable{fmt.Errorf("%w: %w", blobstore.ErrCorrupt, err)}
}
