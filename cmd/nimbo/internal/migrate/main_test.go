package migrate

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/blobmeta"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

var everybody = blobstore.Meta{ACL: blobstore.ACL{{Rights: blobstore.All}}}

// site is an empty store beside what a Java Nimbus leaves on disk and in ZooKeeper. internal/test/e2e/storm has a real one.
type site struct {
	t      *testing.T
	zk     coord.Client
	store  *blobstore.Store
	bucket string
	java   directory
	counts map[string]uint32
}

func newSite(t *testing.T) *site {
	s := &site{t: t, bucket: t.TempDir(), java: directory(t.TempDir()), counts: map[string]uint32{}}
	s.zk = must(coord.OpenEmbedded(filepath.Join(t.TempDir(), "state.db")))
	t.Cleanup(func() { _ = s.zk.Close() })
	s.openStore()
	return s
}

// openStore gives the site a handle that has checked nothing yet, as a new command has.
func (s *site) openStore() {
	var settings conf.Settings
	settings.Store.URL, settings.BlobSessionExpiry = "file://"+s.bucket, time.Minute
	s.store = must(blobstore.Open(&settings, s.zk, slog.New(slog.DiscardHandler)))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *site) write(path string, data []byte) {
	drive.Must(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
	drive.Must(s.t, os.WriteFile(path, data, 0o644))
}

func (s *site) makeNodes(paths ...string) {
	drive.Must(s.t, coord.MakeDirs(s.t.Context(), s.zk, paths...))
}

func (s *site) javaPut(key, content string, meta blobstore.Meta) {
	s.write(s.java.file(dataPrefix, key), []byte(content))
	s.write(s.java.file(metaPrefix, key), must(wire.Encode(blobmeta.ToWire(meta))))
	s.makeNodes(handover.KeysDir+"/"+key, handover.CountersDir+"/"+key)
	s.counts[key]++
	count := binary.BigEndian.AppendUint32(nil, s.counts[key])
	drive.Must(s.t, s.zk.Multi(s.t.Context(), coord.Set(handover.CountersDir+"/"+key, count, coord.AnyVersion)))
}

func (s *site) javaDelete(key string) {
	for _, prefix := range []string{dataPrefix, metaPrefix} {
		drive.Must(s.t, os.RemoveAll(filepath.Dir(s.java.file(prefix, key))))
	}
	for _, dir := range []string{handover.KeysDir, handover.CountersDir} {
		drive.Must(s.t, coord.DeleteTree(s.t.Context(), s.zk, dir+"/"+key))
	}
}

// nimboPut creates or updates a blob as a client of Nimbo does.
func (s *site) nimboPut(key, content string) {
	drive.Must(s.t, s.store.Pair(s.t.Context()))
	spool := must(os.CreateTemp(s.t.TempDir(), ""))
	defer spool.Close()
	w := s.store.NewWriter(spool)
	defer w.Close()
	must(io.WriteString(w, content))
	if _, err := s.store.Get(s.t.Context(), key); err == nil {
		must(w.Update(s.t.Context(), key))
	} else {
		must(w.Create(s.t.Context(), key, everybody))
	}
}

func (s *site) job() *Job { return &Job{Store: s.store, ZK: s.zk} }

func (s *site) source(version string) Source {
	return must(FromDir(s.t.Context(), s.zk, string(s.java), version))
}

func (s *site) importAll() Result { return must(s.job().Import(s.t.Context(), s.source(""), false)) }

func (s *site) export() Result { return must(s.job().Export(s.t.Context(), string(s.java))) }

func (s *site) record(key string) *blobstore.Record { return must(s.store.Get(s.t.Context(), key)) }

func (s *site) wantBlobs(want map[string]string) {
	s.t.Helper()
	got := map[string]string{}
	for _, key := range must(s.store.List(s.t.Context(), "", 1000)) {
		var content bytes.Buffer
		drive.Must(s.t, s.store.Copy(s.t.Context(), &content, s.record(key).Content))
		got[key] = content.String()
	}
	drive.Equal(s.t, "the store's blobs", got, want)
}

func (s *site) wantCounts(r Result, copied, unchanged, removed, problems int) {
	s.t.Helper()
	drive.Equal(s.t, "copied, unchanged, removed and problems",
		[]int{r.Copied, r.Unchanged, r.Removed, len(r.Problems)}, []int{copied, unchanged, removed, problems})
}

func (s *site) wantServing() {
	s.t.Helper()
	drive.Must(s.t, handover.Check(s.t.Context(), s.store, s.zk))
}

func (s *site) wantRefusal(phrases ...string) {
	s.t.Helper()
	drive.Throws[error](s.t, handover.Check(s.t.Context(), s.store, s.zk), phrases...)
}
