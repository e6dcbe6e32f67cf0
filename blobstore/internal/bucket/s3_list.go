package bucket

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/minio/minio-go/v7"
)

func (s *s3) List(ctx context.Context, prefix, after string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if after > prefix && !strings.HasPrefix(after, prefix) {
			return
		}
		from := after
		highest := ""
		visit := func(entry Entry) bool {
			if !isDeeper(entry.Name, prefix) {
				from = entry.Name // where another attempt carries on
			}
			highest = max(highest, entry.Name)
			return entry.Name <= after || yield(entry, nil)
		}
		for {
			reached := highest
			err := s.retry(ctx, func(ctx context.Context) error { return s.listFrom(ctx, prefix, from, visit) })
			if errors.Is(err, ErrUnavailable) && highest != reached {
				continue // a long listing that is moving gets a new set of attempts
			}
			if err != nil {
				yield(Entry{}, describe(s, "list", prefix, err))
			}
			return
		}
	}
}

// listFrom visits at least what follows a point. It starts from the beginning unless the store can do better.
func (s *s3) listFrom(ctx context.Context, prefix, point string, visit func(Entry) bool) error {
	// Servers disagree about a point outside the prefix, so none is ever sent.
	if point <= prefix || isDeeper(point, prefix) {
		return s.list(ctx, prefix, "", 0, visit)
	}
	switch safe, err := s.startAfterIsSafe.get(ctx, func(ctx context.Context) (bool, error) { return s.tryStartAfter(ctx, prefix) }); {
	case errors.Is(err, errNothingToList):
		return nil
	case err != nil:
		return err
	case !safe:
		point = ""
	}
	return s.list(ctx, prefix, point, 0, visit)
}

// isDeeper reports whether a name is in a directory below that of the prefix. Stores that keep real directories cannot
// carry on from such a name.
func isDeeper(name, prefix string) bool { return strings.Contains(name[len(prefix):], "/") }

var errNothingToList = errors.New("there is no object to try a listing on")

// tryStartAfter reports whether a listing from a point that is no key still has what follows it.
func (s *s3) tryStartAfter(ctx context.Context, prefix string) (bool, error) {
	firstAfter := func(point string) (name string, err error) {
		err = s.list(ctx, prefix, point, 1, func(entry Entry) bool {
			name = entry.Name
			return false
		})
		return name, err
	}
	first, err := firstAfter("")
	if err != nil || first == "" {
		return false, cmp.Or(err, errNothingToList)
	}
	found, err := firstAfter(first[:len(first)-1])
	if err != nil && errors.As(s.classify(err), new(refusal)) {
		return false, nil
	}
	return found == first, err
}

// list makes one listing, in pages of at most the given size unless that is 0, for as long as visit returns true.
func (s *s3) list(ctx context.Context, prefix, startAfter string, page int, visit func(Entry) bool) error {
	options := minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true, FetchOwner: new(false), MaxKeys: page}
	if startAfter != "" {
		options.StartAfter = s.prefix + startAfter
	}
	var cycle cycleFinder
	for object := range s.client.ListObjectsIter(ctx, s.bucket, options) {
		if err := cmp.Or(object.Err, ctx.Err()); err != nil {
			return err
		}
		if cycle.repeats(object.Key) {
			return errors.New("the listing does not advance")
		}
		name := strings.TrimPrefix(object.Key, s.prefix)
		if checkName(name) != nil || !strings.HasPrefix(object.Key, options.Prefix) {
			continue // such as the folder markers that consoles make
		}
		if !visit(Entry{Name: name, Size: object.Size, Modified: object.LastModified}) {
			return nil
		}
	}
	return ctx.Err() // the library ends a cancelled listing as if it were complete
}

// cycleFinder notices a listing that goes round in circles. It looks out for one key, which it replaces at ever longer
// intervals. A key that comes just twice is no cycle.
type cycleFinder struct {
	key          string
	count, again int
}

func (c *cycleFinder) repeats(key string) bool {
	c.count++
	if key == c.key {
		c.again++
	} else if c.count&(c.count-1) == 0 {
		c.key = key
		c.again = 0
	}
	return c.again > 2
}
