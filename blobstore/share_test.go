package blobstore

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
)

// sizes has one that is sent whole, and one that is sent in parts.
var sizes = map[string]int{"whole": 1000, "in parts": 2*partSize + 1000}

// watchedBucket counts the requests that begin to write content.
type watchedBucket struct {
	bucket.Bucket
	writes     atomic.Int64
	encryption error
}

func watch(s *Store) *watchedBucket {
	b := &watchedBucket{Bucket: s.bucket}
	s.bucket = b
	return b
}

func (b *watchedBucket) Put(ctx context.Context, name string, body *io.SectionReader, crc uint32) error {
	if strings.HasPrefix(name, objectsPrefix) {
		b.writes.Add(1)
	}
	return b.Bucket.Put(ctx, name, body, crc)
}

func (b *watchedBucket) Begin(ctx context.Context, name string) (bucket.Multipart, error) {
	b.writes.Add(1)
	return b.Bucket.Begin(ctx, name)
}

func (b *watchedBucket) CheckEncryption(ctx context.Context, name string) error {
	return errors.Join(b.encryption, b.Bucket.CheckEncryption(ctx, name))
}

func wantTidy(t *testing.T, s *Store, objects int) {
	t.Helper()
	leases, uploads := must(s.zk.Children(t.Context(), leasesDir)), must(s.bucket.Unfinished(t.Context(), objectsPrefix))
	if got := count(t, s, objectsPrefix); got != objects || len(leases)+len(uploads) > 0 {
		t.Fatalf("%d objects, want %d; leases %v; uploads %v", got, objects, leases, uploads)
	}
}

func TestEqualContentIsWrittenOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		s, other := site.open(), site.open()
		contents := []string{"", string(noise(sizes["whole"])), string(noise(sizes["in parts"])), string(noise(partSize))}
		for i, content := range contents {
			key := string(rune('a' + i))
			first := create(t, s, key, content)
			ok(t, errorOf(other.List(t.Context(), "", 1))) // as its mirror would
			for name, store := range map[string]*Store{"same": s, "other": other} {
				b := watch(store)
				again := create(t, store, key+name, content)
				if again.Content != first.Content || again.Version != first.Version || b.writes.Load() != 0 {
					t.Errorf("%d bytes on the %s store: %d writes, and %+v after %+v", len(content), name, b.writes.Load(), again, first)
				}
			}
			if update(t, s, key, content).Content != first.Content {
				t.Error("an update with the same bytes has a new object")
			}
		}
		wantTidy(t, s, len(contents))
	})
}

func TestSharedObjectLastsAsLongAsAnyKey(t *testing.T) {
	s := embeddedSite(t).impatient()
	create(t, s, "first", "shared")
	create(t, s, "second", "shared")
	create(t, s, "third", "shared")
	ok(t, s.Delete(t.Context(), "first"))
	ok(t, s.Delete(t.Context(), "third"))
	create(t, s, "fourth", "shared")
	ok(t, s.Delete(t.Context(), "second"))
	collect(t, s)
	wantBlob(t, s, "fourth", "shared")
	wantTidy(t, s, 1)
	ok(t, s.Delete(t.Context(), "fourth"))
	collect(t, s)
	wantTidy(t, s, 0)
}

// forge returns other bytes of the same length and CRC32C. CRCs are linear, so adding their polynomial changes nothing.
func forge(t *testing.T, data []byte, at int) []byte {
	forged := slices.Clone(data)
	for i, b := range []byte{0xf1, 0x76, 0xec, 0x05, 0x01} {
		forged[at+i] ^= b
	}
	if crc32.Checksum(forged, castagnoli) != crc32.Checksum(data, castagnoli) {
		t.Fatal("the forgery has another checksum")
	}
	return forged
}

func TestUploadSharesOnlyAGoodObjectWithItsOwnBytes(t *testing.T) {
	overwrite := func(t *testing.T, s *Store, r *Record, data []byte) {
		ok(t, bucket.WriteAll(t.Context(), s.bucket, objectName(r.Object), data))
	}
	// Each case changes the store, and returns what to upload.
	for name, prepare := range map[string]func(t *testing.T, s *Store, first *Record, data []byte) []byte{
		"missing": func(t *testing.T, s *Store, first *Record, data []byte) []byte {
			ok(t, s.bucket.Delete(t.Context(), objectName(first.Object)))
			return data
		},
		"damaged, with the right checksum": func(t *testing.T, s *Store, first *Record, data []byte) []byte {
			overwrite(t, s, first, forge(t, data, len(data)-10))
			return data
		},
		"cut short": func(t *testing.T, s *Store, first *Record, data []byte) []byte {
			overwrite(t, s, first, data[:len(data)-1])
			return data
		},
		"lengthened": func(t *testing.T, s *Store, first *Record, data []byte) []byte {
			overwrite(t, s, first, append(slices.Clone(data), 0))
			return data
		},
		"damaged, and the upload has the same damage": func(t *testing.T, s *Store, first *Record, data []byte) []byte {
			data[len(data)-1]++
			overwrite(t, s, first, data)
			return data
		},
		"encrypted otherwise": func(_ *testing.T, s *Store, _ *Record, data []byte) []byte {
			watch(s).encryption = errors.New("it has another key")
			return data
		},
		"a forged checksum": func(t *testing.T, _ *Store, _ *Record, data []byte) []byte { return forge(t, data, len(data)-10) },
		"a prefix":          func(_ *testing.T, _ *Store, _ *Record, data []byte) []byte { return data[:len(data)-1] },
		"a continuation":    func(_ *testing.T, _ *Store, _ *Record, data []byte) []byte { return append(data, 0) },
	} {
		for way, size := range sizes {
			t.Run(name+", "+way, func(t *testing.T) {
				s := embeddedSite(t).open()
				first := create(t, s, "first", string(noise(size)))
				data := prepare(t, s, first, noise(size))
				second := create(t, s, "second", string(data))
				if second.Object == first.Object {
					t.Fatal("it shares the object")
				}
				ok(t, s.Copy(t.Context(), io.Discard, second.Content))
				wantBlob(t, s, "second", string(data))
			})
		}
	}
}

func TestTwinThatIsCollectedBeforeTheCommitIsNotShared(t *testing.T) {
	for way, size := range sizes {
		t.Run(way, func(t *testing.T) {
			site, content := embeddedSite(t), string(noise(size))
			s, other := site.open(), site.impatient()
			create(t, s, "first", content)
			meddle(s, func(send func() error) error {
				ok(t, other.Delete(t.Context(), "first"))
				collect(t, other)
				return send()
			})
			create(t, s, "second", content)
			wantBlob(t, s, "second", content)
			wantTidy(t, s, 1)
		})
	}
}

func TestContentsThatBeginAlikeAreEachRecognised(t *testing.T) {
	s, one := embeddedSite(t).open(), noise(sizes["in parts"])
	two := append(slices.Clone(one[:len(one)-1]), one[len(one)-1]+1)
	objects := []string{create(t, s, "one", string(one)).Object, create(t, s, "two", string(two)).Object}
	b := watch(s)
	again := []string{create(t, s, "one again", string(one)).Object, create(t, s, "two again", string(two)).Object}
	if !slices.Equal(again, objects) || b.writes.Load() != 0 {
		t.Errorf("%v after %v, with %d writes", again, objects, b.writes.Load())
	}
}

func TestObjectOfAnOlderReleaseIsSharedAfterItsPartsWereSent(t *testing.T) {
	onBoth(t, func(t *testing.T, site *site) {
		s, data := site.open(), noise(sizes["in parts"])
		create(t, s, "first", string(data))
		first := must(s.amend(t.Context(), "first", All, nil, func(r Record) (Record, error) {
			r.LeadCRC32C = 0
			return r, nil
		}))
		ok(t, errorOf(s.List(t.Context(), "", 1)))
		w := writing(t, s, data)
		second := must(w.Create(t.Context(), "second", Meta{}))
		ok(t, w.Close())
		if second.Object != first.Object || second.LeadCRC32C == 0 {
			t.Errorf("got %+v after %+v", second.Content, first.Content)
		}
		wantTidy(t, s, 1)
	})
}
