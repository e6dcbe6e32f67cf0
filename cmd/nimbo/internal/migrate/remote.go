package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/blobmeta"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// downloadAttempts allows for a blob that is updated while it is read.
const downloadAttempts = 3

// remote reads from a live Nimbus. It does not use nimbus/client, which would hide the version that a download
// belongs to and the difference between an unset and an empty name in an ACL.
type remote struct {
	address string
	options rpc.Options
}

// FromNimbus returns the blobs of the Nimbus at host:port. Each passes through a temporary file.
func FromNimbus(address string, options rpc.Options) Source {
	options.AliasChunks = true
	return remote{address, options}
}

func (r remote) String() string { return "the Nimbus at " + r.address }

// with calls f on a connection of its own. What the Nimbus refuses concerns one blob; losing it ends the import.
func (r remote) with(ctx context.Context, f func(*wire.NimbusClient) error) error {
	conn, err := rpc.Dial(ctx, r.address, r.options)
	if err != nil {
		return fmt.Errorf("cannot reach %s: %w", r, err)
	}
	defer conn.Close()
	err = f(wire.NewNimbusClient(conn))
	if denied, ok := errors.AsType[*wire.AuthorizationException](err); ok {
		return ofBlob(fmt.Errorf("%s denies access; import as one of nimbus.admins: %s", r, denied.Msg))
	}
	switch {
	case err == nil || errors.As(err, new(*os.PathError)) || errors.As(err, new(blobError)):
		return err
	case errors.Is(err, rpc.ErrBroken):
		return fmt.Errorf("%s: %w", r, err)
	case errors.As(err, new(*wire.KeyNotFoundException)):
		return ofBlob(fmt.Errorf("%s lists it, but cannot find it", r))
	}
	return ofBlob(fmt.Errorf("%s cannot serve it, as when its upload never finished: %w", r, err))
}

func (r remote) keys(ctx context.Context) (keys []string, err error) {
	err = r.with(ctx, func(nimbus *wire.NimbusClient) error {
		for session := ""; ; {
			page, err := nimbus.ListBlobs(ctx, session)
			if err != nil || len(page.Keys) == 0 {
				return err
			}
			keys, session = append(keys, page.Keys...), page.Session
		}
	})
	slices.Sort(keys)
	return slices.Compact(keys), err
}

func (r remote) open(ctx context.Context, key string, have *blobstore.Record) (*original, error) {
	o := &original{}
	err := r.with(ctx, func(nimbus *wire.NimbusClient) error {
		meta, err := nimbus.GetBlobMeta(ctx, key)
		if err != nil {
			return err
		}
		if o.Meta, err = blobmeta.FromWire(meta.Settable); err != nil {
			return ofBlob(err)
		}
		if have != nil && have.Version == meta.Version {
			o.Version, o.Content = have.Version, have.Content
			return nil
		}
		for attempt := 1; ; attempt++ {
			begun, err := o.download(ctx, nimbus, key)
			if err != nil {
				return err
			}
			if err := o.compare(begun); err == nil || attempt == downloadAttempts {
				return ofBlob(err)
			}
		}
	})
	if err != nil {
		o.close()
		return nil, err
	}
	return o, nil
}

// download fills a new temporary file, which has no name and so ends with the process.
func (o *original) download(ctx context.Context, nimbus *wire.NimbusClient, key string) (_ *wire.BeginDownloadResult_, err error) {
	o.close()
	if o.file, err = os.CreateTemp("", "nimbo-import-"); err != nil {
		return nil, err
	}
	if err := os.Remove(o.file.Name()); err != nil {
		return nil, err
	}
	begun, err := nimbus.BeginBlobDownload(ctx, key)
	if err != nil {
		return nil, err
	}
	for {
		chunk, err := nimbus.DownloadBlobChunk(ctx, begun.Session)
		if err != nil {
			return nil, err
		} else if len(chunk) == 0 {
			break
		}
		if _, err := o.file.Write(chunk); err != nil {
			return nil, err
		}
	}
	o.Version = begun.Version
	o.Content, err = blobstore.Describe(io.NewSectionReader(o.file, 0, math.MaxInt64))
	return begun, err
}

// compare checks a download against what was announced. A version below 2³² is no time, so it is the CRC32C.
func (o *original) compare(begun *wire.BeginDownloadResult_) error {
	switch {
	case begun.IsSetDataSize() && begun.GetDataSize() != o.Content.Size:
		return fmt.Errorf("the Nimbus announced %d bytes and sent %d", begun.GetDataSize(), o.Content.Size)
	case o.Version <= math.MaxUint32 && o.Version != int64(o.Content.CRC32C):
		return fmt.Errorf("the Nimbus announced the checksum %d and sent bytes with %d", o.Version, o.Content.CRC32C)
	}
	return nil
}
