package blobsync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// stall holds up reads of objects until release is called.
func stall(t *testing.T, proxy *testbed.S3Proxy) (release func()) {
	gate, release := context.WithCancel(t.Context())
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/objects/") {
			<-gate.Done()
		}
		return testbed.Pass
	})
	return release
}

func TestSpoolBecomesTheCopy(t *testing.T) {
	n := alone(t)
	b, empty := n.put("a", size), n.put("empty", 0)
	ok(t, os.Remove(n.object(b)))
	n.serves(b)
	n.serves(empty)
	n.keeps(b, empty)
	n.restart(func() {})
	if got, err := n.ReadAll(t.Context(), b.Content); err != nil || !bytes.Equal(got, b.data) {
		t.Errorf("read %d bytes after a restart: %v", len(got), err)
	}
}

func TestFailedUploadLeavesNothing(t *testing.T) {
	n, refused := alone(t), errors.New("refused")
	spool := must(n.NewSpool())
	must(spool.Write([]byte("text")))
	if _, err := spool.Commit(func() (*blobstore.Record, error) { return nil, refused }); !errors.Is(err, refused) {
		t.Errorf("got error %v", err)
	}
	ok(t, errors.Join(spool.Close(), spool.Close()))
	n.keeps()
	if n.spooled.Load() != 0 || len(n.committing) != 0 {
		t.Errorf("%d bytes count as spooled, and %v as committing", n.spooled.Load(), n.committing)
	}
}

func TestReadersShareOneFetch(t *testing.T) {
	s3, proxy := onS3(t)
	n := alone(t, s3)
	b := n.putRemote("a", 2*rangeSize+12345)
	before, release := proxy.BytesRead(), stall(t, proxy)
	var readers sync.WaitGroup
	for i := range 4 {
		r := n.NewReader(b.Content)
		readers.Go(func() {
			defer r.Close()
			if got, err := drain(t.Context(), r, 1_000_003+i); err != nil || !bytes.Equal(got, b.data) {
				t.Errorf("read %d bytes that are not the content: %v", len(got), err)
			}
		})
	}
	n.NewReader(b.Content).Close() // one that leaves takes nothing from the others
	release()
	readers.Wait()
	n.keeps(b)
	n.serves(b)
	if read := proxy.BytesRead() - before; read != b.Size {
		t.Errorf("the bucket sent %d bytes for a blob of %d", read, b.Size)
	}
}

func TestFetchIsReadyOnlyUpToItsFirstGap(t *testing.T) {
	f := &fetch{filled: make([]int64, 3)}
	for _, step := range [][3]int64{{2, 7, 0}, {0, 5, 5}, {1, rangeSize, 5}, {0, rangeSize - 5, 2*rangeSize + 7}, {2, 1, 2*rangeSize + 8}} {
		if f.advance(int(step[0]), step[1]); f.ready != step[2] {
			t.Fatalf("%d bytes are ready with ranges at %v", f.ready, f.filled)
		}
	}
}

func TestLeastRecentlyUsedGoFirst(t *testing.T) {
	n := alone(t, capAt(2*size))
	a, b := n.put("a", size), n.put("b", size)
	n.serves(a)
	c := n.put("c", size)
	n.keeps(a, c)
	n.serves(b)
	n.keeps(c, b)

	n.serves(n.put("over the cap", 2*size+1))
	n.keeps(c, b)

	n.restart(func() {
		n.settings.MirrorMaxBytes = size
		ok(t, os.Chtimes(n.file(b), time.Time{}, time.Now().Add(-time.Hour)))
	})
	n.keeps(c)
}

func TestNothingIsEvictedInVain(t *testing.T) {
	s3, proxy := onS3(t)
	n := alone(t, s3, capAt(3*size))
	kept, fetched := n.put("a", size), n.putRemote("b", 2*size)
	release := stall(t, proxy)
	n.NewReader(fetched.Content).Close()
	n.put("does not fit beside the fetch", 2*size)
	release()
	n.keeps(kept, fetched)
}

func TestReaderGoesOnAfterACancelledCall(t *testing.T) {
	for name, limit := range map[string]int64{"fetching": size, "streaming": 1} {
		t.Run(name, func(t *testing.T) {
			s3, proxy := onS3(t)
			n := alone(t, s3, capAt(limit))
			b, release := n.putRemote("a", size), stall(t, proxy)
			r := n.NewReader(b.Content)
			defer r.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			if got, err := drain(ctx, r, chunk); err == nil || len(got) != 0 {
				t.Fatalf("read %d bytes from a stalled bucket: %v", len(got), err)
			}
			release()
			if got, err := drain(t.Context(), r, chunk); err != nil || !bytes.Equal(got, b.data) {
				t.Errorf("read %d bytes that are not the content: %v", len(got), err)
			}
		})
	}
}

func TestDamagedCopyIsReplacedUnnoticed(t *testing.T) {
	for name, damage := range map[string]func(*node, blob){
		"by an earlier process": func(n *node, b blob) { n.restart(func() { flip(n.t, n.file(b), 0, 0) }) },
		"changed":               func(n *node, b blob) { flip(n.t, n.file(b), 0, time.Second) },
		"rotten at its end":     func(n *node, b blob) { flip(n.t, n.file(b), size-1, 0) },
		"truncated":             func(n *node, b blob) { ok(n.t, os.Truncate(n.file(b), size/2)) },
		"extended":              func(n *node, b blob) { ok(n.t, os.Truncate(n.file(b), size+1)) },
		"deleted":               func(n *node, b blob) { ok(n.t, os.Remove(n.file(b))) },
		"wiped":                 func(n *node, _ blob) { ok(n.t, os.RemoveAll(n.settings.LocalDir)) },
	} {
		t.Run(name, func(t *testing.T) {
			n := alone(t)
			b := n.put("a", size)
			damage(n, b)
			n.serves(b)
			n.serves(b)
			n.keeps(b)
		})
	}
}

// Damage that leaves no trace on the file shows only in the checksum at the end.
func TestRottenCopyFailsOneDownloadAndIsReplaced(t *testing.T) {
	for _, remote := range []bool{false, true} {
		n := alone(t)
		b := n.upload("a", size, remote)
		r := n.NewReader(b.Content)
		n.keeps(b)
		flip(t, n.file(b), 0, 0)
		wantWithheld(t, r)
		n.serves(b)
		n.keeps(b)
	}
}

func wantWithheld(t *testing.T, r *Reader) {
	t.Helper()
	defer r.Close()
	for range 2 { // asking again does not bring the end out
		if _, err := drain(t.Context(), r, chunk); !errors.Is(err, blobstore.ErrCorrupt) || r.Left() < chunk {
			t.Fatalf("got error %v with %d bytes left", err, r.Left())
		}
	}
}

func TestDamagedObjectIsAnErrorAndIsNotKept(t *testing.T) {
	for name, damage := range map[string]func(*testing.T, string){
		"changed":   func(t *testing.T, file string) { flip(t, file, 0, 0) },
		"truncated": func(t *testing.T, file string) { ok(t, os.Truncate(file, chunk)) },
		"missing":   func(t *testing.T, file string) { ok(t, os.Remove(file)) },
	} {
		for _, limit := range []int64{size, 1} {
			t.Run(fmt.Sprint(name, " with cap ", limit), func(t *testing.T) {
				n := alone(t, capAt(limit))
				b := n.putRemote("a", size)
				damage(t, n.object(b))
				wantWithheld(t, n.NewReader(b.Content))
				n.keeps()
				ok(t, os.WriteFile(n.object(b), b.data, 0o600))
				n.serves(b)
			})
		}
	}
}

func TestReaderOutlivesItsCopy(t *testing.T) {
	for name, event := range map[string]func(*node, blob){
		"update": func(n *node, _ blob) {
			n.run()
			n.keeps(n.putRemote("a", 1))
		},
		"delete": func(n *node, b blob) {
			n.run()
			ok(n.t, errors.Join(n.store.Delete(n.t.Context(), "a"), os.Remove(n.object(b))))
			n.keeps()
		},
		"eviction":   func(n *node, _ blob) { n.keeps(n.put("b", size)) },
		"truncation": func(n *node, b blob) { ok(n.t, os.Truncate(n.file(b), chunk+1)) },
	} {
		t.Run(name, func(t *testing.T) {
			n := alone(t, capAt(size))
			b := n.put("a", size)
			r := n.NewReader(b.Content)
			defer r.Close()
			first := must(r.Next(t.Context(), make([]byte, chunk)))
			event(n, b)
			if rest, err := drain(t.Context(), r, chunk); err != nil || !bytes.Equal(append(first, rest...), b.data) {
				t.Errorf("read %d more bytes that are not the content: %v", len(rest), err)
			}
		})
	}
}

func TestReadersAreRightThroughEvictionsAndWipes(t *testing.T) {
	n := alone(t, capAt(2*size), scanOften)
	blobs := []blob{n.put("a", size), n.put("b", size), n.put("c", size-1), n.put("d", 1)}
	n.run()
	var readers sync.WaitGroup
	for reader := range 8 {
		readers.Go(func() {
			for i := range 100 {
				if reader == 0 && i%10 == 0 {
					_ = os.RemoveAll(n.dir.path) // fails when a file is created meanwhile
				}
				b := blobs[(reader+i)%len(blobs)]
				if got, err := n.read(b); err != nil || !bytes.Equal(got, b.data) {
					t.Errorf("%s: read %d bytes that are not the content: %v", b.Key, len(got), err)
				}
			}
		})
	}
	readers.Wait()
	for _, b := range blobs {
		ok(t, n.store.Delete(t.Context(), b.Key))
	}
	n.keeps()
}

func TestDirectoryIsLocked(t *testing.T) {
	n := alone(t)
	open := func() (*Mirror, error) { return Open(n.settings, "b:6627", n.store, n.zk, quiet) }
	wantRefused := func(err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), n.dir.path+" is in use") {
			t.Fatalf("got error %v", err)
		}
	}
	_, err := open()
	wantRefused(err)

	ok(t, os.RemoveAll(n.dir.path))
	n.keeps(n.put("a", size))
	_, err = open()
	wantRefused(err)

	ok(t, os.RemoveAll(n.dir.path))
	defer must(open()).Close()
	wantRefused(n.dir.claim())
}

func TestOnlyOurOwnLeftoversGo(t *testing.T) {
	n := alone(t, scanOften, capAt(size))
	object := "000001-" + strings.Repeat("a", 32)
	foreign := []string{"notes.txt", "nimbo-mine.tmp", "1.tmp", object + ".bak", "000002" + object[6:] + "/inside", "../data_key"}
	n.restart(func() {
		for _, name := range append(foreign, "nimbo-123.tmp", object) {
			ok(t, errors.Join(os.MkdirAll(filepath.Dir(n.dir.file(name)), 0o700), os.WriteFile(n.dir.file(name), []byte(name), 0o600)))
		}
	})
	underWay := must(n.NewSpool())
	n.run()
	n.reports(n.putRemote("a", 1), 1, 0)
	b := n.put("b", size)

	must(os.Stat(underWay.file.Name()))
	ok(t, underWay.Close())
	for _, name := range foreign {
		if data, err := os.ReadFile(n.dir.file(name)); err != nil || string(data) != name {
			t.Errorf("%s holds %q: %v", name, data, err)
		}
		ok(t, os.Remove(n.dir.file(name)))
	}
	n.keeps(b)
}
