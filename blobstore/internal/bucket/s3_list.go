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
		for last := after; ; {
			start := last
			err := s.retry(ctx, func(ctx context.Context) error { return s.listAfter(ctx, prefix, &last, yield) })
			if errors.Is(err, ErrUnavailable) && last != start {
				continue // a long listing that is moving gets a new set of attempts
			}
			if err != nil {
				yield(Entry{}, describe(s, "list", prefix, err))
			}
			return
		}
	}
}

// listAfter yields the entries above last, and advances it so that another attempt carries on from there.
func (s *s3) listAfter(ctx context.Context, prefix string, last *string, yield func(Entry, error) bool) error {
	startAfter := ""
	// Servers disagree about a starting point outside the prefix, so none is ever sent.
	if *last > prefix {
		if !strings.HasPrefix(*last, prefix) {
			return nil
		}
		switch safe, err := s.startAfterIsSafe.get(ctx, func(ctx context.Context) (bool, error) { return s.tryStartAfter(ctx, prefix) }); {
		case errors.Is(err, errNothingToList):
			return nil
		case err != nil:
			return err
		case safe:
			startAfter = *last
		}
	}
	return s.list(ctx, prefix, startAfter, 0, func(entry Entry) bool {
		if entry.Name <= *last { // some servers start from the beginning unless start-after is one of their keys
			return true
		}
		*last = entry.Name
		return yield(entry, nil)
	})
}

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
	previous := ""
	for object := range s.client.ListObjectsIter(ctx, s.bucket, options) {
		if err := cmp.Or(object.Err, ctx.Err()); err != nil {
			return err
		}
		name := strings.TrimPrefix(object.Key, s.prefix)
		if checkName(name) != nil || name == previous || !strings.HasPrefix(object.Key, options.Prefix) {
			continue // such as the folder markers that consoles make
		}
		if name < previous {
			return unfit(safeCleanUp, "it does not list in name order: %q came after %q", name, previous)
		}
		previous = name
		if !visit(Entry{Name: name, Size: object.Size, Modified: object.LastModified}) {
			return nil
		}
	}
	return ctx.Err() // the library ends a cancelled listing as if it were complete
}
