package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/blobmeta"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A Java Nimbus keeps a blob as <shard>/data_<key>/data and <shard>/meta_<key>/data, each in the shard of its own name.
const (
	dataPrefix = "data_"
	metaPrefix = "meta_"
	shards     = 1024
	maxMeta    = 1 << 20
	// maxKey is what a file name of 255 bytes leaves for the key.
	maxKey = 255 - len(dataPrefix)
)

// checkHoldable returns an error for a key that Nimbo allows and a Java Nimbus cannot have.
func checkHoldable(key string) error {
	switch {
	case !coord.ValidName(key):
		return errors.New("a Java Nimbus cannot hold this key, since ZooKeeper refuses it as a name")
	case len(key) > maxKey:
		return fmt.Errorf("a Java Nimbus cannot hold this key, since it is too long: the limit is %d bytes", maxKey)
	}
	return nil
}

// directory is a Java Nimbus's blobs directory.
type directory string

// findDirectory also takes the storm.local.dir above it.
func findDirectory(path string) directory {
	if info, err := os.Stat(filepath.Join(path, "blobs")); err == nil && info.IsDir() {
		return directory(filepath.Join(path, "blobs"))
	}
	return directory(path)
}

func (d directory) file(prefix, key string) string {
	var hash int32 // Java's of a String
	for _, unit := range utf16.Encode([]rune(prefix + key)) {
		hash = 31*hash + int32(unit)
	}
	shard := max(int64(hash), -int64(hash)) % shards
	return filepath.Join(string(d), strconv.FormatInt(shard, 10), prefix+key, "data")
}

// keys returns those that have content or metadata. It passes over other names, such as Nimbo's own local copies.
func (d directory) keys(context.Context) (keys []string, err error) {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return nil, err
	}
	for _, shard := range entries {
		if n, err := strconv.ParseUint(shard.Name(), 10, 16); err != nil || n >= shards {
			continue
		}
		names, err := os.ReadDir(filepath.Join(string(d), shard.Name()))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			for _, prefix := range []string{dataPrefix, metaPrefix} {
				if key, ok := strings.CutPrefix(name.Name(), prefix); ok {
					keys = append(keys, key)
				}
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

func (d directory) readMeta(key string) (blobstore.Meta, error) {
	file, err := os.Open(d.file(metaPrefix, key))
	if err != nil {
		return blobstore.Meta{}, fmt.Errorf("its ACL cannot be read: %w", err)
	}
	defer file.Close()
	settable := new(wire.SettableBlobMeta)
	data, err := io.ReadAll(io.LimitReader(file, maxMeta))
	if err == nil {
		err = wire.Unmarshal(data, settable)
	}
	if err != nil {
		return blobstore.Meta{}, fmt.Errorf("its ACL in %s is damaged: %w", file.Name(), err)
	}
	return blobmeta.FromWire(settable)
}

// replace gives a file what fill writes, durably, or leaves it as it was.
func replace(path string, fill func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// A Java Nimbus clears away an unfinished file that has this form of name.
	temp, err := os.OpenFile(filepath.Join(dir, "0.tmp"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	if err = fill(temp); err == nil {
		err = temp.Sync()
	}
	if err = errors.Join(err, temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		_ = os.Remove(dir) // only if it is empty, which would be listed as a blob
		return err
	}
	return errors.Join(syncDir(dir), syncDir(filepath.Dir(dir)))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// directorySource reads a directory, in which versions are not stored.
type directorySource struct {
	directory
	checksums bool // the versions are, or else times
	// certain is set if the operator has said which. Otherwise bytes that are imported already keep their version.
	certain bool
}

// FromDir returns the blobs directory of a Nimbus of the given Storm version. If that is empty, it goes by the daemons
// that are running, or else assumes the latest.
func FromDir(ctx context.Context, zk coord.Client, path, version string) (_ Source, err error) {
	source := directorySource{directory: findDirectory(path), checksums: true, certain: version != ""}
	if source.certain {
		source.checksums, err = versionsAreChecksums(version)
		return source, err
	}
	if version, err = stormVersion(ctx, zk); err == nil {
		if checksums, unknown := versionsAreChecksums(version); unknown == nil {
			source.checksums = checksums
		}
	}
	return source, err
}

func (s directorySource) String() string { return string(s.directory) }

func (s directorySource) open(_ context.Context, key string, have *blobstore.Record) (*original, error) {
	file, err := os.Open(s.file(dataPrefix, key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ofBlob(fmt.Errorf("it has no content, as when its upload never finished: %s is missing", s.file(dataPrefix, key)))
	} else if err != nil {
		return nil, ofBlob(err)
	}
	o := &original{file: file}
	if err := s.describe(o, key, have); err != nil {
		_ = file.Close()
		return nil, ofBlob(err)
	}
	return o, nil
}

func (s directorySource) describe(o *original, key string, have *blobstore.Record) (err error) {
	if o.Meta, err = s.readMeta(key); err != nil {
		return err
	}
	info, err := o.file.Stat()
	if err != nil {
		return err
	}
	if o.Content, err = blobstore.Describe(o.file); err != nil {
		return err
	}
	switch {
	case have != nil && have.SHA256 == o.Content.SHA256 && !s.certain:
		o.Version = have.Version
	case s.checksums:
		o.Version = int64(o.Content.CRC32C)
	default:
		o.Version = max(info.ModTime().UnixMilli(), 0)
	}
	return nil
}
