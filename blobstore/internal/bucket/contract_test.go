package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var servers = map[string]func(testing.TB) *testbed.S3{"minio": testbed.MinIO, "versity": testbed.Versity}

// stores returns each real server, and each provider as the test bed plays it, as a function that makes a bucket there.
func stores() map[string]func(*testing.T) Config {
	all := map[string]func(*testing.T) Config{}
	real := map[string]func(testing.TB) *testbed.S3{"seaweedfs": testbed.Seaweed, "rclone": testbed.Rclone}
	maps.Copy(real, servers)
	for name, start := range real {
		all[name] = func(t *testing.T) Config {
			server := start(t)
			return Config{URL: newStoreURL(t, server), Endpoint: server.Endpoint}
		}
	}
	for name, quirks := range testbed.Providers {
		all[name] = func(t *testing.T) Config { return playing(t, quirks) }
	}
	return all
}

// newStoreURL has a prefix of its own, because MinIO lists the uploads of all buckets together.
func newStoreURL(t *testing.T, server *testbed.S3) string {
	bucket := server.NewBucket(t)
	return "s3://" + bucket + "/in-" + bucket
}

func playing(t *testing.T, quirks testbed.Quirks) Config {
	server := testbed.AnyS3(t)
	config := Config{URL: newStoreURL(t, server), Endpoint: testbed.NewProvider(t, server, quirks).Endpoint}
	if quirks.VirtualOnly {
		config.Addressing = "virtual"
	}
	return config
}

func TestContract(t *testing.T) {
	backends := map[string]func(*testing.T) Bucket{
		"directory": func(t *testing.T) Bucket { return open(t, Config{URL: "file://" + t.TempDir() + "/new/store"}) },
	}
	for name, newBucket := range stores() {
		backends[name] = func(t *testing.T) Bucket {
			config := newBucket(t)
			neighbour := config
			neighbour.URL += "/my store2"
			must(t, WriteAll(t.Context(), open(t, neighbour), "a", nil))
			config.URL += "/my store/"
			b, err := Open(config) // with the usual pauses, since some take only one write a second to a name
			must(t, err)
			return b
		}
	}
	cases := map[string]func(*testing.T, Bucket){
		"objects": testObjects, "ranges": testRanges, "bad bodies": testBadBodies, "create": testCreate, "list": testList,
		"multipart": testMultipart, "abort": testAbort, "names": testNames, "cancel": testCancel,
	}
	for backend, newBucket := range backends {
		for name, test := range cases {
			t.Run(backend+"/"+name, func(t *testing.T) {
				t.Parallel()
				test(t, newBucket(t))
			})
		}
	}
}

func testObjects(t *testing.T, b Bucket) {
	ctx := t.Context()
	const name = "objects/a+b %41?"
	for _, size := range []int{100_000, 0, 1} {
		data := random(size)
		body := section(data)
		_, _ = body.Seek(0, io.SeekEnd)
		must(t, b.Put(ctx, name, body, checksum(data)))
		wantContent(t, b, name, data)
		entry, err := b.Stat(ctx, name)
		must(t, err)
		if entry.Name != name || entry.Size != int64(size) || time.Since(entry.Modified).Abs() > time.Minute {
			t.Errorf("Stat = %+v, want %d bytes written just now", entry, size)
		}
	}
	wantNames(t, b, "", "", name)
	must(t, b.Delete(ctx, name))
	must(t, b.Delete(ctx, name))
	must(t, b.Delete(ctx, "never/there"))
	wantAbsent(t, b, name)

	must(t, WriteAll(ctx, b, "large", random(maxSmallObject+1)))
	_, err := ReadAll(ctx, b, "large")
	wantError(t, err, ErrCorrupt, "1 MiB")
}

func testRanges(t *testing.T, b Bucket) {
	must(t, WriteAll(t.Context(), b, "ten", []byte("0123456789")))
	must(t, WriteAll(t.Context(), b, "empty", nil))
	for span, want := range map[[2]int64]string{
		{0, 1}: "0", {0, 10}: "0123456789", {3, 4}: "3456", {7, -1}: "789", {9, 1}: "9", {4, 0}: "", {10, 0}: "", {10, -1}: "",
	} {
		if got, err := read(t.Context(), b, "ten", span[0], span[1]); err != nil || string(got) != want {
			t.Errorf("range %v = %q, %v; want %q", span, got, err, want)
		}
	}
	for _, span := range [][2]int64{{0, 11}, {5, 6}, {10, 1}, {11, -1}, {11, 0}, {5, math.MaxInt64}} {
		_, err := b.Get(t.Context(), "ten", span[0], span[1])
		wantError(t, err, ErrCorrupt, "has 10 bytes")
	}
	_, err := b.Get(t.Context(), "empty", 0, 1)
	wantError(t, err, ErrCorrupt)
	_, err = b.Get(t.Context(), "absent", 0, 0)
	wantError(t, err, ErrNotFound)
	_, err = b.Get(t.Context(), "ten", -1, 1)
	wantError(t, err, nil, "negative offset")
}

func testBadBodies(t *testing.T, b Bucket) {
	must(t, WriteAll(t.Context(), b, "kept", []byte("old")))
	for _, size := range []int{0, 10, 1 << 20} {
		data := random(size)
		wantError(t, b.Put(t.Context(), "kept", section(data), checksum(data)+1), ErrCorrupt, "CRC32C")
		short := io.NewSectionReader(bytes.NewReader(data), 0, int64(size)+1)
		wantError(t, b.Put(t.Context(), "kept", short, checksum(append(data, 1))), ErrCorrupt, "ends after")
	}
	wantContent(t, b, "kept", []byte("old"))
	wantUnfinished(t, b, "kept")
}

func testCreate(t *testing.T, b Bucket) {
	must(t, b.Create(t.Context(), "format.json", []byte("first")))
	wantError(t, b.Create(t.Context(), "format.json", []byte("second")), ErrExists)
	wantContent(t, b, "format.json", []byte("first"))
	wantUnfinished(t, b, "format.json")
}

func testList(t *testing.T, b Bucket) {
	wantNames(t, b, "", "")
	all := []string{"a-b", "a/1", "a/2/x", "a/3", "a0", "b/1", "format.json"}
	for _, name := range slices.Backward(all) { // rclone lists in the order of writing
		must(t, WriteAll(t.Context(), b, name, []byte(name)))
	}
	for _, prefix := range []string{"", "a", "a/", "a/2", "a/3", "b/", "c/", "format.json/"} {
		for _, after := range []string{"", "a", "a-c", "a/", "a/11", "a/2", "a/2/y", "a/25", "a00", "b/11", "z"} {
			want := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
				return !strings.HasPrefix(name, prefix) || name <= after
			})
			got, err := names(t.Context(), b, prefix, after)
			must(t, err)
			if after != "" {
				deeper := func(name string) bool { return isDeeper(name, prefix) }
				got = slices.DeleteFunc(got, deeper)
				want = slices.DeleteFunc(want, deeper)
			}
			if !slices.Equal(got, want) {
				t.Errorf("List(%q, %q) = %q; want %q", prefix, after, got, want)
			}
		}
	}
	for entry, err := range b.List(t.Context(), "a/", "") {
		if err != nil || entry.Size != int64(len(entry.Name)) || time.Since(entry.Modified).Abs() > time.Minute {
			t.Errorf("first entry = %+v, %v", entry, err)
		}
		break
	}
}

const partSize = 5 << 20

func partOf(data []byte, number int) Part {
	offset := (number - 1) * partSize
	data = data[offset:min(offset+partSize, len(data))]
	return Part{Number: number, Offset: int64(offset), Body: section(data), CRC32C: checksum(data)}
}

func testMultipart(t *testing.T, b Bucket) {
	ctx, data := t.Context(), random(2*partSize+7)
	upload, err := b.Begin(ctx, "objects/big")
	must(t, err)
	wantError(t, upload.Complete(ctx), nil, "no parts")
	wantError(t, upload.Put(ctx, Part{Body: section(nil)}), nil, "invalid part 0")

	damaged := partOf(data, 3)
	damaged.Body = section(random(100_000))
	wantError(t, upload.Put(ctx, damaged), ErrCorrupt)
	must(t, upload.Put(ctx, partOf(data, 3)))
	wantError(t, upload.Complete(ctx), nil, "part 3 starts at")

	var group errgroup.Group
	for _, number := range []int{3, 2, 1} {
		group.Go(func() error { return upload.Put(ctx, partOf(data, number)) })
	}
	must(t, group.Wait())
	wantAbsent(t, b, "objects/big")
	wantNames(t, b, "", "")
	wantUnfinished(t, b, "objects/big", "objects/big")

	must(t, upload.Complete(ctx))
	must(t, upload.Complete(ctx))
	wantUnfinished(t, b, "objects/big")
	must(t, b.Abort(ctx, "objects/big"))
	wantContent(t, b, "objects/big", data)
}

func testAbort(t *testing.T, b Bucket) {
	ctx, part := t.Context(), partOf(random(10), 1)
	var uploads []Multipart
	for _, name := range []string{"objects/x", "objects/x", "objects/xy"} {
		upload, err := b.Begin(ctx, name)
		must(t, err)
		must(t, upload.Put(ctx, part))
		uploads = append(uploads, upload)
	}
	must(t, b.Abort(ctx, "objects/x"))
	must(t, b.Abort(ctx, "objects/x"))
	wantUnfinished(t, b, "objects/xy", "objects/xy")
	wantError(t, uploads[0].Complete(ctx), errAborted)
	wantError(t, uploads[1].Put(ctx, part), errAborted)
	must(t, uploads[2].Complete(ctx))
	wantUnfinished(t, b, "objects/x")
	wantNames(t, b, "", "", "objects/xy")
}

func testNames(t *testing.T, b Bucket) {
	for _, name := range []string{"", "/a", "a/", "a//b", "../a", ".uploads/a", `a\b`, "é", "a\n", strings.Repeat("x", maxName+1)} {
		wantError(t, WriteAll(t.Context(), b, name, nil), nil, "invalid object name")
		_, err := b.Get(t.Context(), name, 0, -1)
		wantError(t, err, nil, "invalid object name")
	}
	longest := strings.Repeat("x", maxName)
	must(t, WriteAll(t.Context(), b, longest, nil))
	wantNames(t, b, "", "", longest)
}

func testCancel(t *testing.T, b Bucket) {
	must(t, WriteAll(t.Context(), b, "a", random(4<<20)))
	must(t, WriteAll(t.Context(), b, "b", nil))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	body, err := b.Get(ctx, "a", 0, -1)
	must(t, err)
	defer body.Close()
	for _, err = range b.List(ctx, "", "") {
		cancel()
	}
	wantError(t, err, context.Canceled)
	_, err = io.Copy(io.Discard, body)
	wantError(t, err, context.Canceled)
	wantError(t, WriteAll(ctx, b, "c", nil), context.Canceled)
	wantError(t, b.Delete(ctx, "a"), context.Canceled)
	wantNames(t, b, "", "", "a", "b")
}

// wantEveryCallFails checks that no call mistakes a broken store for an absent object.
func wantEveryCallFails(t *testing.T, b Bucket, target error, words ...string) {
	t.Helper()
	ctx := t.Context()
	errs := map[string]error{
		"Put": WriteAll(ctx, b, "a/b", nil), "Create": b.Create(ctx, "a/b", nil), "Delete": b.Delete(ctx, "a/b"), "Abort": b.Abort(ctx, "a/b"),
	}
	_, errs["Get"] = b.Get(ctx, "format.json", 0, -1)
	_, errs["Stat"] = b.Stat(ctx, "a/b")
	_, errs["List"] = names(ctx, b, "a/", "")
	_, errs["Begin"] = b.Begin(ctx, "a/b")
	_, errs["Unfinished"] = b.Unfinished(ctx, "a/b")
	for call, err := range errs {
		if err == nil {
			t.Errorf("%s succeeded", call)
			continue
		}
		wantError(t, fmt.Errorf("%s: %w", call, err), target, words...)
	}
}

// open returns a bucket that pauses only briefly between attempts.
func open(t testing.TB, config Config) Bucket {
	t.Helper()
	b, err := Open(config)
	must(t, err)
	if s, ok := b.(*s3); ok {
		s.backoff = time.Millisecond
	}
	return b
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func read(ctx context.Context, b Bucket, name string, offset, length int64) ([]byte, error) {
	body, err := b.Get(ctx, name, offset, length)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func names(ctx context.Context, b Bucket, prefix, after string) ([]string, error) {
	var names []string
	for entry, err := range b.List(ctx, prefix, after) {
		if err != nil {
			return names, err
		}
		names = append(names, entry.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks that err has the words, and is target and no other kind. A nil target is an error of no kind.
func wantError(t *testing.T, err, target error, words ...string) {
	t.Helper()
	if err == nil || (target != nil && !errors.Is(err, target)) {
		t.Errorf("error = %v, want %v %q", err, target, words)
		return
	}
	for _, kind := range []error{ErrNotFound, ErrExists, ErrUnavailable, ErrMisconfigured, ErrCorrupt, io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, kind) && !errors.Is(target, kind) {
			t.Errorf("error %q should not be %q", err, kind)
		}
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not mention %q", err, word)
		}
	}
}

func wantContent(t *testing.T, b Bucket, name string, want []byte) {
	t.Helper()
	if got, err := read(t.Context(), b, name, 0, -1); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s: read %d bytes, %v; want the %d that were written", name, len(got), err, len(want))
	}
}

func wantAbsent(t *testing.T, b Bucket, name string) {
	t.Helper()
	_, err := b.Get(t.Context(), name, 0, -1)
	wantError(t, err, ErrNotFound, name)
	_, err = b.Stat(t.Context(), name)
	wantError(t, err, ErrNotFound, name)
}

func wantNames(t *testing.T, b Bucket, prefix, after string, want ...string) {
	t.Helper()
	if got, err := names(t.Context(), b, prefix, after); err != nil || !slices.Equal(got, want) {
		t.Errorf("List(%q, %q) = %q, %v; want %q", prefix, after, got, err, want)
	}
}

func wantUnfinished(t *testing.T, b Bucket, prefix string, want ...string) {
	t.Helper()
	if got, err := b.Unfinished(t.Context(), prefix); err != nil || !slices.Equal(got, want) {
		t.Errorf("Unfinished(%q) = %q, %v; want %q", prefix, got, err, want)
	}
}
