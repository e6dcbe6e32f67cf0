package migrate

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

func (s *site) wantListed(keys ...string) {
	s.t.Helper()
	for _, dir := range []string{handover.KeysDir, handover.CountersDir} {
		names := must(coord.List(s.t.Context(), s.zk, dir))
		slices.Sort(names)
		drive.Equal(s.t, dir, names, keys)
	}
}

func TestThereAndBackAndThereAgain(t *testing.T) {
	s := newSite(t)
	for _, key := range []string{"kept", "updated", "deleted"} {
		s.javaPut(key, "one", everybody)
	}
	s.importAll()
	s.nimboPut("updated", "two")
	s.nimboPut("new", "two")
	drive.Must(t, s.store.Delete(t.Context(), "deleted"))

	s.wantCounts(s.export(), 2, 1, 1, 0)
	s.wantListed("kept", "new", "updated")
	drive.Equal(t, "an exported file", string(must(os.ReadFile(s.java.file(dataPrefix, "updated")))), "two")
	s.wantCounts(s.export(), 0, 3, 0, 0)
	s.wantServing()

	s.javaDelete("deleted") // as a Java Nimbus does when it starts
	s.javaPut("updated", "three", everybody)
	s.javaDelete("new")
	s.wantRefusal("it has changed them")
	_, err := s.job().Export(t.Context(), string(s.java))
	drive.Throws[error](t, err, "an export would lose blobs")
	s.wantCounts(s.importAll(), 1, 1, 1, 0)
	s.wantBlobs(map[string]string{"kept": "one", "updated": "three"})
}

func TestExportReportsWhatJavaCannotHaveAndWritesTheRest(t *testing.T) {
	s, long := newSite(t), strings.Repeat("k", 300)
	for _, key := range []string{"good", "damaged", long} {
		s.nimboPut(key, "content of "+key)
	}
	s.write(filepath.Join(s.bucket, "objects", s.record("damaged").Object), []byte("CONTENT of damaged"))

	result := s.export()
	s.wantCounts(result, 1, 0, 0, 2)
	drive.Mentions(t, result.Problems[0].Problem, "SHA-256")
	drive.Mentions(t, result.Problems[1].Problem, "too long")
	s.wantListed("good")
	drive.Equal(t, "keys in the directory", must(s.java.keys(t.Context())), []string{"good"})
}

func TestBlobsThatJavaCannotHoldSurviveTheRoundTrip(t *testing.T) {
	s, longest := newSite(t), strings.Repeat("k", 250)
	want := map[string]string{longest: "one", longest + "k": "one", "with\ttab": "one"}
	for key, content := range want {
		s.nimboPut(key, content)
	}
	s.wantCounts(s.export(), 1, 0, 0, 2)

	s.javaPut("new", "two", everybody)
	want["new"] = "two"
	s.wantCounts(s.importAll(), 1, 1, 0, 0)
	s.wantBlobs(want)
}

func TestExportRefusesAnOldSnapshotOfZooKeeper(t *testing.T) {
	s := newSite(t)
	s.nimboPut("a", "old")
	var rewind []coord.Op
	for _, path := range []string{"/nimbo/head", "/nimbo/blobs/a"} {
		rewind = append(rewind, coord.Set(path, must(s.zk.Get(t.Context(), path)).Data, coord.AnyVersion))
	}
	s.nimboPut("a", "new")
	drive.Must(t, s.zk.Multi(t.Context(), rewind...))

	s.openStore()
	if _, err := s.job().Export(t.Context(), string(s.java)); !errors.Is(err, blobstore.ErrMismatch) {
		t.Errorf("the export ended with %v", err)
	}
	drive.Equal(t, "keys in the directory", len(must(s.java.keys(t.Context()))), 0)
}

// surveyed calls then after each read of the handover, which ends a survey.
type surveyed struct {
	coord.Client
	then func()
}

func (c surveyed) Get(ctx context.Context, path string) (coord.Node, error) {
	if path == handover.Path {
		defer c.then()
	}
	return c.Client.Get(ctx, path)
}

func TestExportDoesNotHideWhatJavaWroteMeanwhile(t *testing.T) {
	s := newSite(t)
	s.nimboPut("a", "one")
	job := s.job()
	job.ZK = surveyed{s.zk, sync.OnceFunc(func() { s.javaPut("b", "two", everybody) })}
	_, err := job.Export(t.Context(), string(s.java))
	drive.Throws[error](t, err, "an export would lose blobs")
	s.wantRefusal("have not been imported")
}
