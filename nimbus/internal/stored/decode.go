package stored

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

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

// Probe reads a content's last byte, to see that the bucket has it.
func Probe(ctx context.Context, store *blobstore.Store, content blobstore.Content) error {
	length := min(content.Size, 1)
	body := store.ReadRange(ctx, content, content.Size-length, length)
	defer body.Close()
	_, err := io.Copy(io.Discard, body)
	return err
}

// Damaged reports whether err says that a blob is missing, wrong or too large to decode, rather than out of reach for now.
func Damaged(err error) bool {
	return errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, blobstore.ErrCorrupt) || errors.As(err, new(undecodable))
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
	weight := topology.WeighConfs(code)
	if err := checkParsed(weight); err != nil {
		return nil, fmt.Errorf("%s: %w", topology.CodeKey(id), corrupt(err))
	}
	defer limits.Turn(weight)()
	definition, err := topology.New(id, settings, code)
	return definition, corrupt(err)
}

func readConf(ctx context.Context, read ReadAll, content blobstore.Content) (settings conf.Map, err error) {
	err = decode(ctx, read, content, func(plain []byte) (err error) {
		if err = checkParsed(limits.WeighJSON(plain)); err == nil {
			settings, err = conf.ParseJSON(plain)
		}
		return err
	})
	return settings, err
}

func readCode(ctx context.Context, read ReadAll, content blobstore.Content) (*wire.StormTopology, error) {
	code := new(wire.StormTopology)
	return code, decode(ctx, read, content, func(plain []byte) error { return wire.Decode(plain, code) })
}

// checkParsed goes by this Nimbus's memory, not by what a submit accepts: other Nimbuses may have accepted more.
func checkParsed(weight int64) error {
	if limit := limits.AllMemory() / 8; weight > limit {
		return topologyMemory.Errorf("its JSON would take %s of memory, which is over the limit of %s; give Nimbus more memory, or set GOMEMLIMIT higher",
			humanize.IBytes(uint64(weight)), humanize.IBytes(uint64(limit)))
	}
	return nil
}

// decode calls use with a blob's content, decompressed.
func decode(ctx context.Context, read ReadAll, content blobstore.Content, use func(plain []byte) error) error {
	limit := wire.MaxInflated()
	if content.Size > limit {
		return corrupt(topologyMemory.Errorf("it has %d bytes, and the limit is %d", content.Size, limit))
	}
	data, err := read(ctx, content)
	if err != nil {
		return err
	}
	return corrupt(wire.Inflate(data, limit, use))
}

// undecodable is an error about bytes that were read as they were committed, so that reading them again is in vain.
type undecodable struct{ error }

func (e undecodable) Unwrap() error { return e.error }

func unreadable(err error) error { return fmt.Errorf("its blobs cannot be read: %w", err) }

func tooLarge(err error) bool {
	_, ok := limits.Of(err)
	return ok
}

// corrupt describes a failure to decode. It is an ErrCorrupt, unless the content is only too large for this Nimbus.
func corrupt(err error) error {
	if err == nil {
		return nil
	}
	if tooLarge(err) {
		return undecodable{err}
	}
	return undecodable{fmt.Errorf("%w: %w", blobstore.ErrCorrupt, err)}
}
