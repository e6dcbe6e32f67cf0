package blobstore

import (
	"context"
	"slices"
	"strings"
)

// Usage divides a store's bytes. An object that several keys share counts once, under the first field that applies.
type Usage struct {
	// Live is what current keys hold, but for those under the prefixes that were asked for.
	Live int64
	// Under has the bytes of each of those prefixes.
	Under []int64
	// Restorable is the content that has been replaced or deleted, and has not been collected yet.
	Restorable int64
	// Records is the size of the commits' records.
	Records int64
}

// Usage lists the whole store. It leaves out uploads that have not finished.
func (s *Store) Usage(ctx context.Context, prefixes ...string) (Usage, error) {
	u := Usage{Under: make([]int64, len(prefixes))}
	if _, err := s.writable(ctx); err != nil {
		return u, err
	}
	// In the collector's order, so that an object with neither a lease nor a current record really is an old one.
	objects, err := s.listObjects(ctx)
	if err != nil {
		return u, err
	}
	leased, err := s.zk.Children(ctx, leasesDir)
	if err != nil {
		return u, err
	}
	records, _, err := s.Records(ctx)
	if err != nil {
		return u, err
	}
	holder := map[string]int{} // of each object: the index of a prefix, or -1
	for _, r := range records {
		i := slices.IndexFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(r.Key, prefix) })
		if first, held := holder[r.Object]; !held || i < first {
			holder[r.Object] = i
		}
	}
	for object, entry := range objects {
		switch i, held := holder[object]; {
		case held && i < 0:
			u.Live += entry.Size
		case held:
			u.Under[i] += entry.Size
		case !slices.Contains(leased, object):
			u.Restorable += entry.Size
		}
	}
	entries, err := s.listRecords(ctx, Revision{})
	for _, entry := range entries {
		u.Records += entry.Size
	}
	return u, err
}
