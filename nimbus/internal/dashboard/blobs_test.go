package dashboard

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/recovery"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

func record(key, object, sha string) *blobstore.Record {
	return &blobstore.Record{Key: key, Content: blobstore.Content{Object: object, SHA256: sha}}
}

func TestHistorySaysWhatHappened(t *testing.T) {
	private := blobstore.ACL{{User: true, Name: new("alice"), Rights: blobstore.All}}
	var earlier []*blobstore.Record
	for i, step := range []struct {
		object, sha string
		meta        blobstore.Meta
		want        string
	}{
		{"a", "1", blobstore.Meta{}, "Created"},
		{"b", "2", blobstore.Meta{}, "Content changed"},
		{"a", "1", blobstore.Meta{}, "Restored from 1.1"},
		{"a", "1", blobstore.Meta{ACL: blobstore.ACL{}}, "Written again, with no change"},
		{"a", "1", blobstore.Meta{ACL: private}, "ACL changed"},
		{"a", "1", blobstore.Meta{ACL: private, Replication: 2}, "Replication changed to 2"},
		{"a", "1", blobstore.Meta{ACL: private}, "Replication changed to the default"},
		{"a", "1", blobstore.Meta{Replication: 1}, "ACL and replication changed"},
		{"", "", blobstore.Meta{}, "Deleted"},
		{"a", "1", blobstore.Meta{}, "Restored from 1.8"},
		{"c", "1", blobstore.Meta{}, "Same content uploaded again"},
		{"", "", blobstore.Meta{}, "Deleted"},
		{"d", "1", blobstore.Meta{}, "Created"},
	} {
		r := record("key", step.object, step.sha)
		r.Revision = blobstore.Revision{Generation: 1, Sequence: int64(i + 1)}
		r.Previous = &blobstore.Revision{}
		r.Deleted = step.object == ""
		r.Meta = step.meta
		if got := whatHappened(r, earlier); got != step.want {
			t.Errorf("revision %s: %q, want %q", r.Revision, got, step.want)
		}
		earlier = append(earlier, r)
	}
	for previous, want := range map[*blobstore.Revision]string{
		nil: "Created or changed", {Generation: 1, Sequence: 1}: "Changed; earlier records are no longer kept",
	} {
		if got := whatHappened(&blobstore.Record{Previous: previous}, nil); got != want {
			t.Errorf("a first record after %v: %q, want %q", previous, got, want)
		}
	}
}

func TestSearchListsDeletedBlobsOnceForEachCommit(t *testing.T) {
	c := &cluster{t: t, records: []*blobstore.Record{record("model-new", "a", "1")}}
	for i := range 60 {
		at := time.Date(2131, 2, 3, 4, 5, i, 0, time.UTC)
		c.deleted = append(c.deleted, blobstore.Deletion{Last: record(fmt.Sprint("model-", i), "b", "2"), Time: at, Until: at.Add(time.Hour)})
	}
	c.get("/blobs", http.StatusOK).linksTo("deleted").omits("model-59")
	c.get("/blobs?q=model", http.StatusOK).linksTo("deleted?q=model").omits("model-49").
		says("model-new", "60 matches", "2131-02-03 05:05:59 UTC", "nimbo blobstore restore model-59")
	c.get("/blobs?q=model-33", http.StatusOK).says("nimbo blobstore restore model-33").omits("Nothing matches")
	c.get("/blobs?q=other", http.StatusOK).says("Nothing matches")
	c.get("/deleted?page=2", http.StatusOK).says("model-0", "51–60 of 60")
	if c.listings != 1 {
		t.Errorf("the bucket was listed %d times with no commit in between", c.listings)
	}

	c.head.Sequence++
	c.deletedProblem = errors.New("the bucket is down")
	c.get("/blobs?q=model", http.StatusOK).says("model-new", "Deleted blobs cannot be listed: the bucket is down")
	c.get("/deleted", http.StatusServiceUnavailable).says("the bucket is down")
}

func TestLostContentIsNamedUnlessItsKeyIsHidden(t *testing.T) {
	c := &cluster{
		t: t, records: []*blobstore.Record{record("copied", "a", "1"), record("inbox/secret", "b", "2"), record("no copy", "c", "3")},
		lost: map[string]bool{"replaced long ago": true}, holders: map[string][]string{"a": {"two:6627"}},
	}
	c.get("/", http.StatusOK).says("all is well")

	c.lost = map[string]bool{"a": true, "b": true, "c": true}
	c.get("/", http.StatusOK).omits("all is well", "secret").
		says("blob copied", "two:6627 still has a copy", "--repair", "blob no copy", "nimbo blobstore update --file FILE 'no copy'", "for 1 key")
	c.get("/blob?key=no+copy", http.StatusOK).says("has lost the content", "nimbo blobstore history 'no copy'").omits("only the bucket")
}

func TestEachAlertSuggestsACommand(t *testing.T) {
	c := &cluster{t: t, status: &status.Status{
		Store:      blobstore.Status{Problem: "the bucket is down"},
		Nimbuses:   []status.Peer{{Address: "one:6627", Mirror: &blobsync.Member{Problem: "the disk is read-only"}}},
		Topologies: []recovery.Finding{{ID: "missing"}, {ID: "lacking", LacksBlobs: true}, {ID: "third"}, {ID: "fourth"}},
	}}
	c.get("/", http.StatusOK).says(
		"the bucket is down", "nimbo nimbus --check", "No Nimbus leads", "nimbo status", "the disk is read-only", "nimbo status",
		"Topology missing", "nimbo recover --dry-run", "Topology lacking", "nimbo blobstore list --deleted", "leaves out 1 topology", "nimbo status")
}

func TestWhatIsUnknownIsNamedAndLeadsToItsList(t *testing.T) {
	c := &cluster{t: t}
	c.get("/blob?key=never", http.StatusNotFound).says("No such blob never").linksTo("blobs")
	c.get("/topology?id=never", http.StatusNotFound).says("No such topology never").linksTo("topologies")
	c.get("/never", http.StatusNotFound).says("No such page /never").linksTo("supervisors")
	c.get("/static/a/b", http.StatusNotFound).linksTo("../../blobs").linksTo("../../static/style.css")
}

func TestPiecesMarkWhatCannotBeSeen(t *testing.T) {
	for name, want := range map[string][]string{
		"a b": nil, "a  b": {"space", "space"}, " a": {"space"}, "鍵 ": {"space"}, "a\tb": {"tab"}, "a\u200db": {"unseen"}, "\xff": nil,
	} {
		var text string
		var marks []string
		for _, p := range pieces(name) {
			text += p.Text
			if p.Mark != "" {
				marks = append(marks, p.Mark)
			}
		}
		if text != name || !slices.Equal(marks, want) {
			t.Errorf("%q became %q with the marks %q, want %q", name, text, marks, want)
		}
	}
}
