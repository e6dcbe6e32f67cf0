package blobsync

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const mib = 1 << 20

// A diskNode is alone on a small disk, and probes it often.
type diskNode struct {
	*node
	proxy       *testbed.S3Proxy
	gets        atomic.Int64 // of objects
	logged      logBuffer
	setReadOnly func(bool)
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) count(phrase string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), phrase)
}

// onSmallDisks runs a test on a simulated disk, and on a real one where the system allows that.
func onSmallDisks(t *testing.T, capacity int, test func(*testing.T, *diskNode)) {
	t.Parallel()
	t.Run("simulated", func(t *testing.T) {
		t.Parallel()
		n := newDiskNode(t)
		n.simulate(int64(capacity))
		test(t, n)
	})
	if disk := testbed.NewDisk(t, capacity); disk != nil {
		t.Run("tmpfs", func(t *testing.T) {
			t.Parallel()
			n := newDiskNode(t, func(s *conf.Settings) { s.BlobsDir = filepath.Join(disk.Dir, "blobs") })
			n.setReadOnly = disk.SetReadOnly
			test(t, n)
		})
	}
}

func newDiskNode(t *testing.T, options ...option) *diskNode {
	s3, proxy := onS3(t)
	n := &diskNode{node: alone(t, append(options, s3, scanOften)...), proxy: proxy}
	n.probeInterval = 10 * time.Millisecond
	n.log = slog.New(slog.NewTextHandler(&n.logged, nil))
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/objects/") {
			n.gets.Add(1)
		}
		return testbed.Pass
	})
	return n
}

// simulate fails the writes that would take the directory's files over the capacity.
func (n *diskNode) simulate(capacity int64) {
	var readOnly atomic.Bool
	var writing sync.Mutex
	n.setReadOnly = readOnly.Store
	n.dir.free = func() int64 {
		free := capacity
		entries, _ := n.dir.entries()
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				free -= info.Size()
			}
		}
		return max(free, 0)
	}
	n.dir.writeAt = func(file *os.File, p []byte, offset int64) (int, error) {
		writing.Lock()
		defer writing.Unlock()
		if readOnly.Load() {
			return 0, syscall.EROFS
		}
		fits := min(int64(len(p)), max(must(file.Stat()).Size()+n.dir.free()-offset, 0))
		written, err := file.WriteAt(p[:fits], offset)
		if err == nil && written < len(p) {
			err = syscall.ENOSPC
		}
		return written, err
	}
}

// fill takes all the free space, as another program would.
func (n *diskNode) fill() (empty func()) {
	filler := n.dir.file("filler")
	ok(n.t, os.WriteFile(filler, make([]byte, n.dir.free()), 0o600))
	return func() { ok(n.t, os.Remove(filler)) }
}

// putElsewhere commits a blob through another Nimbus.
func (n *diskNode) putElsewhere(key string, length int) blob {
	return newNode(n.t, "b:6627", n.zk, n.bucket, func(s *conf.Settings) { s.Store = n.settings.Store }).put(key, length)
}

// awaitPasses waits until that many more passes have begun and ended.
func (n *node) awaitPasses(count int) {
	n.t.Helper()
	for range count + 1 {
		last := n.report.Load()
		n.await("a pass", func() bool { return n.report.Load() != last })
	}
}

func (n *node) awaitProblem(phrase string) {
	n.t.Helper()
	n.await("the published problem to be "+phrase, func() bool {
		members := must(Members(n.t.Context(), n.zk))
		return len(members) == 1 && strings.Contains(members[0].Problem, phrase) && (members[0].Problem == "") == (phrase == "")
	})
}

func (n *diskNode) wantGets(want int64) {
	n.t.Helper()
	if got := n.gets.Load(); got != want {
		n.t.Errorf("the bucket was asked for %d objects, want %d", got, want)
	}
}

func wantRefusal(t *testing.T, err error, want limits.Name) {
	t.Helper()
	if name, _ := limits.Of(err); name != want {
		t.Fatalf("got error %v, want a refusal at the limit %q", err, want)
	}
}

// It lowers the whole process's limit, so it cannot run beside other tests.
func TestCopiesOutliveALackOfDescriptors(t *testing.T) {
	n := alone(t, capAt(2*size), scanOften)
	n.probeInterval = 10 * time.Millisecond
	a, b, absent := n.put("a", size), n.put("b", size), n.putRemote("absent", size)
	ok(t, errors.Join(os.Remove(n.object(a)), os.Remove(n.object(b))))
	n.run()
	n.reports(absent, 2, 1)

	var usual syscall.Rlimit
	ok(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual))
	restore := func() { ok(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual)) }
	defer restore()
	ok(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: usual.Max}))
	n.await("the descriptors to run out", func() bool {
		for {
			file, err := os.Open(os.DevNull)
			if err != nil {
				return strings.Contains(n.Member().Problem, "too many open files")
			}
			t.Cleanup(func() { _ = file.Close() })
		}
	})
	r := n.NewReader(a.Content)
	defer r.Close()
	n.NewReader(absent.Content).Close()
	n.awaitProblem("too many open files")
	n.awaitPasses(1)
	restore()

	if got, err := drain(t.Context(), r, chunk); err != nil || !bytes.Equal(got, a.data) {
		t.Errorf("read %d bytes that are not the content: %v", len(got), err)
	}
	n.awaitProblem("")
	n.keeps(a, b)
}

func TestReadOnlyDiskIsReportedAndStillServes(t *testing.T) {
	onSmallDisks(t, 8*mib, func(t *testing.T, n *diskNode) {
		held := n.put("held", size)
		n.run()
		n.setReadOnly(true)
		n.awaitProblem("read-only file system")
		later := n.putElsewhere("later", size)
		n.reports(later, 1, 1)
		n.awaitPasses(2)
		n.serves(held)
		n.wantGets(0)
		n.serves(later)
		n.wantGets(1)

		n.setReadOnly(false)
		n.awaitProblem("")
		n.keeps(held, later)
		n.wantGets(2)
		if said, unsaid := n.logged.count("level=ERROR"), n.logged.count("disk works again"); said != 1 || unsaid != 1 {
			t.Errorf("the problem was logged %d times, and its end %d", said, unsaid)
		}
	})
}

// An upload takes thirteen sixteenths of the disk, as 52 MiB does of 64.
func TestRepeatedLargeUploadsComeFirst(t *testing.T) {
	onSmallDisks(t, 8*mib, func(t *testing.T, n *diskNode) {
		for _, key := range []string{"a", "b", "c"} {
			n.put(key, 2*mib)
		}
		n.run()
		for range 3 {
			b := n.put("large", 13*mib/2)
			n.reports(b, 1, 3)
			ok(t, n.store.Delete(t.Context(), "large"))
			n.keeps()
			n.awaitPasses(2)
		}
		n.wantGets(0)
		if n.logged.count("level=") != 0 {
			t.Errorf("it logged:\n%s", &n.logged.text)
		}
	})
}

func TestFullDiskIsReportedAndNotFetchedTo(t *testing.T) {
	onSmallDisks(t, 8*mib, func(t *testing.T, n *diskNode) {
		held, empty := n.put("held", size), n.fill()
		absent := n.putElsewhere("absent", mib)
		n.run()
		n.awaitProblem("no space left")
		n.awaitPasses(3)
		spool := must(n.NewSpool())
		_, err := spool.Write(absent.data)
		wantRefusal(t, err, limitSpool)
		ok(t, spool.Close())
		n.serves(held) // which was too small to help the upload
		n.wantGets(0)
		n.serves(absent)

		empty()
		n.awaitProblem("")
		n.keeps(held, absent)
		n.wantGets(2)
	})
}

func TestUploadThatFillsTheDiskIsRefusedAndCanGoOn(t *testing.T) {
	onSmallDisks(t, 4*mib, func(t *testing.T, n *diskNode) {
		idle := n.NewReader(n.put("evicted", 2*mib).Content) // its open file must not keep the space
		defer idle.Close()
		hog, spool := must(n.NewSpool()), must(n.NewSpool())
		defer spool.Close()
		must(spool.Write([]byte("first")))
		must(hog.Write(make([]byte, 3*mib)))
		second := bytes.Repeat([]byte("2"), 2*mib)
		_, err := spool.Write(second)
		wantRefusal(t, err, limitSpool)

		must(hog.Write(make([]byte, n.dir.free())))
		ok(t, n.probe())
		ok(t, hog.Close())
		must(spool.Write(second))
		if got := must(os.ReadFile(spool.file.Name())); string(got) != "first"+string(second) || n.spooled.Load() != int64(len(got)) {
			t.Errorf("the spool has %d bytes, and %d are counted", len(got), n.spooled.Load())
		}
		must(drain(t.Context(), idle, mib))
	})
}

func TestUploadEndsAFetchBeforeItEvicts(t *testing.T) {
	onSmallDisks(t, 8*mib, func(t *testing.T, n *diskNode) {
		held, fetched := n.put("held", mib), n.putRemote("fetched", 4*mib)
		release := stall(t, n.proxy)
		r := n.NewReader(fetched.Content)
		defer r.Close()
		must(r.fetch.file.Write(fetched.data[:3*mib]))
		n.keeps(held, n.put("upload", 6*mib))
		release()
		if got, err := drain(t.Context(), r, mib); err != nil || !bytes.Equal(got, fetched.data) {
			t.Errorf("read %d bytes that are not the content: %v", len(got), err)
		}
	})
}

func TestSpoolsTogetherAreCapped(t *testing.T) {
	t.Parallel()
	n := alone(t)
	n.budget.spooled = 10
	first, second := must(n.NewSpool()), must(n.NewSpool())
	defer second.Close()
	must(first.Write(make([]byte, 6)))
	_, err := second.Write(make([]byte, 6))
	wantRefusal(t, err, limitSpool)
	ok(t, first.Close())
	must(second.Write(make([]byte, 10)))
}

// A quota does not show in the free space, so only the write tells.
func TestFailingFetchBacksOff(t *testing.T) {
	t.Parallel()
	n := newDiskNode(t)
	b := n.putRemote("a", size)
	var overQuota atomic.Bool
	overQuota.Store(true)
	n.dir.writeAt = func(file *os.File, p []byte, offset int64) (int, error) {
		if len(p) > 1 && overQuota.Load() {
			return 0, syscall.EDQUOT
		}
		return file.WriteAt(p, offset)
	}
	began := time.Now()
	n.run()
	n.await("a third try", func() bool { return n.gets.Load() >= 3 })
	n.awaitPasses(3)
	// The tries are at 0, 0, 1, 3 and 7 seconds at the earliest.
	if tries := n.gets.Load(); time.Since(began) < (1<<(tries-2)-1)*time.Second {
		t.Errorf("%d tries in %v", tries, time.Since(began))
	}
	overQuota.Store(false)
	n.keeps(b)
}

func TestCopiesThatComeBackAreKept(t *testing.T) {
	t.Parallel()
	for name, standIn := range map[string]func(path string) error{
		"replaced by a file":      func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"replaced by a directory": func(path string) error { return os.Mkdir(path, 0o700) },
	} {
		t.Run(name, func(t *testing.T) {
			n := alone(t)
			b, r := n.put("a", size), &reconciler{Mirror: n.Mirror}
			away := n.dir.path + ".away"
			ok(t, errors.Join(os.Rename(n.dir.path, away), standIn(n.dir.path)))
			_ = r.scan() // fails on the file
			n.serves(b)

			ok(t, errors.Join(os.Remove(n.object(b)), os.RemoveAll(n.dir.path)))
			_, _ = n.read(b) // finds its copy gone
			n.fetchers.Wait()
			ok(t, errors.Join(os.RemoveAll(n.dir.path), os.Rename(away, n.dir.path), r.scan()))
			n.serves(b)
			n.keeps(b)
		})
	}
}

type unstatable struct{ os.DirEntry }

func (unstatable) Info() (os.FileInfo, error) { return nil, syscall.ENOMEM }

func TestListingThatFailsHalfWayIsNoListing(t *testing.T) {
	t.Parallel()
	n := alone(t)
	n.put("a", size)
	entries := must(n.dir.entries())
	for i, entry := range entries {
		entries[i] = unstatable{entry}
	}
	if _, err := copiesAmong(entries); !errors.Is(err, syscall.ENOMEM) {
		t.Errorf("got error %v", err)
	}
}

func TestIdleReadersHoldFewDescriptors(t *testing.T) {
	t.Parallel()
	n := alone(t, capAt(size))
	n.parking.limit = 2
	blobs := []blob{n.put("local", size), n.put("streamed", size+1)}
	var readers []*Reader
	for i := range 20 {
		r := n.NewReader(blobs[i%2].Content)
		defer r.Close()
		must(r.Next(t.Context(), make([]byte, chunk)))
		readers = append(readers, r)
	}
	for i, r := range readers[:18] {
		if r.file != nil || r.remote != nil {
			t.Errorf("reader %d has something open", i)
		}
	}
	ok(t, os.Remove(n.object(blobs[0])))
	for i, r := range readers {
		if rest, err := drain(t.Context(), r, chunk); err != nil || !bytes.Equal(rest, blobs[i%2].data[chunk:]) {
			t.Errorf("reader %d read %d more bytes that are not the content: %v", i, len(rest), err)
		}
	}
}

func TestFetchesAndStreamsAreBounded(t *testing.T) {
	t.Parallel()
	s3, proxy := onS3(t)
	n := alone(t, s3)
	n.budget.fetches = 1
	n.streams = make(chan struct{}, 1)
	local, fetched, streamed := n.put("local", size), n.putRemote("fetched", size), n.putRemote("streamed", size)
	release := stall(t, proxy)
	n.NewReader(fetched.Content).Close()
	first, second := n.NewReader(streamed.Content), n.NewReader(streamed.Content)
	defer first.Close()
	defer second.Close()

	must(first.Await(t.Context(), chunk))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := second.Await(ctx, chunk); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a second stream did not wait: %v", err)
	}
	must(n.read(local))
	release()
	must(first.Next(t.Context(), make([]byte, chunk)))
	must(drain(t.Context(), second, chunk))
	n.keeps(local, fetched)
}

func TestReadAllRefusesALargeBlob(t *testing.T) {
	t.Parallel()
	n := alone(t)
	content := n.put("a", size).Content
	content.Size = 1 << 30
	_, err := n.ReadAll(t.Context(), content)
	wantRefusal(t, err, limitReadAll)
}
