package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestImportKeepsVersionsAndACLs(t *testing.T) {
	s := newSite(t)
	private := blobstore.Meta{ACL: blobstore.ACL{{User: true, Name: new("alice"), Rights: blobstore.Read}}, Replication: 2}
	s.javaPut("digits", "123456789", private)
	s.javaPut("empty", "", everybody)
	s.javaPut("größe 1", "text", everybody)
	s.wantRefusal("have not been imported", "nimbo blobstore import --from-dir")

	s.wantCounts(s.importAll(), 3, 0, 0, 0)
	s.wantBlobs(map[string]string{"digits": "123456789", "empty": "", "größe 1": "text"})
	drive.Equal(t, "version", s.record("digits").Version, 0xE3069283) // CRC32C's check value
	drive.Equal(t, "metadata", s.record("digits").Meta, private)
	s.wantServing()
}

func TestBeforeStorm27TheVersionIsTheFilesTime(t *testing.T) {
	s, modified := newSite(t), time.UnixMilli(1_600_000_000_123)
	s.javaPut("a", "one", everybody)
	drive.Must(t, os.Chtimes(s.java.file(dataPrefix, "a"), modified, modified))
	must(s.job().Import(t.Context(), s.source("2.6.4"), false))
	drive.Equal(t, "version", s.record("a").Version, modified.UnixMilli())
	s.wantCounts(s.importAll(), 0, 1, 0, 0)

	s.java = directory(t.TempDir())
	s.export()
	drive.Equal(t, "the exported file's time", must(os.Stat(s.java.file(dataPrefix, "a"))).ModTime(), modified)
}

func TestImportIsIncremental(t *testing.T) {
	s := newSite(t)
	for _, key := range []string{"kept", "updated", "shared", "deleted"} {
		s.javaPut(key, "one", everybody)
	}
	s.importAll()
	object := s.record("shared").Object

	s.javaPut("updated", "two", everybody)
	s.javaPut("shared", "one", blobstore.Meta{ACL: blobstore.ACL{{Rights: blobstore.Read}}})
	s.javaPut("new", "three", everybody)
	s.javaDelete("deleted")
	s.wantRefusal("it has changed them")
	result := s.importAll()
	s.wantCounts(result, 3, 1, 1, 0)
	drive.Equal(t, "bytes", result.Bytes, 8)
	drive.Equal(t, "the object of a blob whose ACL changed", s.record("shared").Object, object)
	s.wantBlobs(map[string]string{"kept": "one", "updated": "two", "shared": "one", "new": "three"})
	s.wantServing()
}

// failing is a source that breaks off at one key.
type failing struct {
	Source
	key string
}

func (f failing) open(ctx context.Context, key string, have *blobstore.Record) (*original, error) {
	if key == f.key {
		return nil, errors.New("connection lost")
	}
	return f.Source.open(ctx, key, have)
}

func TestAnInterruptedImportResumes(t *testing.T) {
	s, want := newSite(t), map[string]string{}
	for i := range 40 {
		key := fmt.Sprintf("%02d", i)
		want[key] = "blob " + key
		s.javaPut(key, want[key], everybody)
	}
	_, err := s.job().Import(t.Context(), failing{s.source(""), "30"}, false)
	drive.Throws[error](t, err, "connection lost")
	s.wantRefusal("did not finish")

	if result := s.importAll(); result.Unchanged < 30-parallelBlobs || result.Copied == 0 {
		t.Errorf("the second run gives %+v", result)
	}
	s.wantBlobs(want)
	s.wantServing()
}

func TestDamagedBlobsAreReportedAndTheOthersImported(t *testing.T) {
	s := newSite(t)
	for _, key := range []string{"good", "half-written", "no-acl", "bad-acl", "lost"} {
		s.javaPut(key, "content", everybody)
	}
	s.javaPut("words-1-1-stormconf.ser", "\x1f\x8b\x08 cut short", everybody)
	unfinished := s.java.file(dataPrefix, "half-written")
	drive.Must(t, os.Rename(unfinished, filepath.Join(filepath.Dir(unfinished), "17.tmp")))
	drive.Must(t, os.Remove(s.java.file(metaPrefix, "no-acl")))
	s.write(s.java.file(metaPrefix, "bad-acl"), []byte("\x0f\x00"))
	s.javaDelete("lost")
	s.makeNodes(handover.KeysDir + "/lost")

	result := s.importAll()
	s.wantCounts(result, 1, 0, 0, 5)
	drive.Mentions(t, fmt.Sprint(result.Problems), "{bad-acl its ACL in", "{half-written it has no content",
		"{lost the cluster has it", "{no-acl its ACL cannot be read", "{words-1-1-stormconf.ser it is damaged")
	s.wantBlobs(map[string]string{"good": "content"})
	s.wantRefusal("did not finish")

	s.wantCounts(must(s.job().Import(t.Context(), s.source(""), true)), 0, 1, 0, 5)
	s.wantServing()
}

func TestAnOldDirectoryUndoesNothingWrittenThroughNimbo(t *testing.T) {
	s := newSite(t)
	s.javaPut("a", "from Java", everybody)
	s.importAll()
	s.nimboPut("a", "from Nimbo")
	s.nimboPut("b", "from Nimbo")

	result := s.importAll()
	s.wantCounts(result, 0, 0, 0, 1)
	drive.Mentions(t, result.Problems[0].Problem, "written through Nimbo")
	s.wantBlobs(map[string]string{"a": "from Nimbo", "b": "from Nimbo"})
	s.wantServing()
}

func TestTheWrongDirectoryChangesNothing(t *testing.T) {
	s := newSite(t)
	s.javaPut("a", "one", everybody)
	s.importAll()
	s.java = directory(t.TempDir())
	_, err := s.job().Import(t.Context(), s.source(""), false)
	drive.Throws[error](t, err, "has no blobs", "storm.local.dir")
	s.wantBlobs(map[string]string{"a": "one"})
	s.wantServing()
}

func TestADryRunWritesNothing(t *testing.T) {
	s := newSite(t)
	s.javaPut("a", "one", everybody)
	s.wantCounts(must((&Job{Store: s.store, ZK: s.zk, DryRun: true}).Import(t.Context(), s.source(""), false)), 1, 0, 0, 0)
	drive.Equal(t, "entries in the bucket", len(must(os.ReadDir(s.bucket))), 0)
	s.wantRefusal("have not been imported")

	s.importAll()
	target := filepath.Join(t.TempDir(), "blobs")
	s.wantCounts(must((&Job{Store: s.store, ZK: s.zk, DryRun: true}).Export(t.Context(), target)), 1, 0, 0, 0)
	if _, err := os.Stat(target); err == nil {
		t.Error("a dry run made the directory")
	}
}

// A Java Nimbus with its blobs on HDFS lists none in ZooKeeper.
func TestTopologiesAloneCallForAnImport(t *testing.T) {
	s := newSite(t)
	s.wantServing()
	s.makeNodes(wire.StormsDir + "/words-1-1")
	s.wantRefusal(`topology "words-1-1"`, "--partial")
	must(s.job().Import(t.Context(), nil, true))
	s.wantServing()
}

func TestImportOfSomeKeys(t *testing.T) {
	s := newSite(t)
	for _, key := range []string{"model-1", "model-2", "other", "words"} {
		s.javaPut(key, key, everybody)
	}
	only := func(partial bool, patterns ...string) (Result, error) {
		job := s.job()
		job.Only = patterns
		return job.Import(t.Context(), s.source(""), partial)
	}
	_, err := only(false, "words", "nosuch")
	drive.Mentions(t, fmt.Sprint(err), `matches "nosuch"`)

	s.wantCounts(must(only(false, "model-*", "model-1")), 2, 0, 0, 0)
	s.wantRefusal("the last import did not finish")
	s.wantCounts(must(only(true, "words")), 1, 0, 0, 0)
	s.wantBlobs(map[string]string{"model-1": "model-1", "model-2": "model-2", "words": "words"})
	s.wantServing()
}
