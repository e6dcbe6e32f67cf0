package e2e

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// TestProtocol runs what Storm's clients count on. The cases share a server, so each has keys and names of its own.
func TestProtocol(t *testing.T) {
	onBoth(t, func(t *testing.T, addr string) {
		for name, test := range map[string]func(*testing.T, *drive.Client){
			"names itself as the leader":          namesItselfLeader,
			"round-trips every size":              roundTripsEverySize,
			"versions follow the content":         versionsFollowContent,
			"missing keys":                        missingKeys,
			"a key is created once":               keyIsCreatedOnce,
			"an unfinished create is invisible":   unfinishedCreateIsInvisible,
			"an update shows when it is finished": updateShowsWhenFinished,
			"an update does not revive a key":     updateDoesNotReviveKey,
			"a download serves one version":       downloadServesOneVersion,
			"sessions outlive connections":        sessionsOutliveConnections,
			"takes Storm's keys":                  takesStormsKeys,
			"ACL and replication factor":          aclAndReplication,
			"file download of Storm 1":            fileDownload,
			"submit stores three blobs":           submitStoresThreeBlobs,
			"submit needs its mapped blobs":       submitNeedsMappedBlobs,
			"submit takes only uploaded jars":     submitTakesOnlyUploadedJars,
			"submit inactive":                     submitInactive,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, drive.Dial(t, addr))
			})
		}
	})
}

func namesItselfLeader(t *testing.T, c *drive.Client) {
	leader, err := c.GetLeader(t.Context())
	drive.Must(t, err)
	drive.Equal(t, "leader", describe(leader), []string{c.Addr + " leads"})
	info, err := c.GetClusterInfo(t.Context())
	drive.Must(t, err)
	drive.Equal(t, "Nimbuses", describe(info.Nimbuses...), []string{c.Addr + " leads"})

	text, err := c.GetNimbusConf(t.Context())
	drive.Must(t, err)
	settings := jsonFields(t, []byte(text))
	drive.Equal(t, "a default", settings["nimbus.code.sync.freq.secs"], "120")
	drive.Equal(t, "a setting of Nimbo's own", settings["nimbo.store.url"], "")
}

// describe returns "host:port leads" or "host:port follows" for each Nimbus.
func describe(nimbuses ...*wire.NimbusSummary) (lines []string) {
	for _, n := range nimbuses {
		role := "follows"
		if n.IsLeader {
			role = "leads"
		}
		lines = append(lines, fmt.Sprintf("%s:%d %s", n.Host, n.Port, role))
	}
	return lines
}

func roundTripsEverySize(t *testing.T, c *drive.Client) {
	// The sizes lie around the edges of a reply's frame and of a multipart upload's part.
	for _, size := range []int{0, 1, mib - 37, mib, 8 * mib, 8*mib + 1, 17 * mib} {
		key, data := fmt.Sprint("size-", size), drive.Noise(size)
		c.Put(key, data)
		begun, err := c.BeginBlobDownload(t.Context(), key)
		drive.Must(t, err)
		drive.Equal(t, key+" size", begun.DataSize, new(int64(size)))
		drive.Equal(t, key+" version", begun.Version, c.Meta(key).Version)
		got, err := c.Drain(begun.Session)
		drive.Must(t, err)
		drive.SameBytes(t, key, got, data)
	}
}

func versionsFollowContent(t *testing.T, c *drive.Client) {
	crc := func(text string) int64 { return int64(crc32.Checksum([]byte(text), crc32.MakeTable(crc32.Castagnoli))) }
	c.Put("versioned", []byte("first"))
	drive.Equal(t, "after create", c.Meta("versioned").Version, crc("first"))
	drive.Must(t, c.SetBlobMeta(t.Context(), "versioned", &wire.SettableBlobMeta{}))
	c.Update("versioned", []byte("first"))
	drive.Equal(t, "after a new ACL and the same bytes", c.Meta("versioned").Version, crc("first"))
	c.Update("versioned", []byte("second"))
	drive.Equal(t, "after new bytes", c.Meta("versioned").Version, crc("second"))
}

// keyCalls makes each call that takes the key of a blob and declares KeyNotFoundException.
func keyCalls(t *testing.T, c *drive.Client, key string) []error {
	ctx := t.Context()
	return []error{
		errOf(c.GetBlobMeta(ctx, key)),
		c.SetBlobMeta(ctx, key, &wire.SettableBlobMeta{}),
		errOf(c.BeginBlobDownload(ctx, key)),
		errOf(c.BeginUpdateBlob(ctx, key)),
		errOf(c.GetBlobReplication(ctx, key)),
		errOf(c.UpdateBlobReplication(ctx, key, 2)),
		c.DeleteBlob(ctx, key),
	}
}

// exists asks in both ways, which have to agree.
func exists(t *testing.T, c *drive.Client, key string) bool {
	t.Helper()
	found, err := c.IsRemoteBlobExists(t.Context(), key)
	drive.Must(t, err)
	drive.Equal(t, key+" is listed", slices.Contains(c.Keys(), key), found)
	return found
}

func missingKeys(t *testing.T, c *drive.Client) {
	for _, err := range keyCalls(t, c, "missing") {
		drive.Throws[*wire.KeyNotFoundException](t, err, "missing")
	}
	drive.Equal(t, "exists", exists(t, c, "missing"), false)
}

func keyIsCreatedOnce(t *testing.T, c *drive.Client) {
	rival := c.Begin("once")
	c.Put("once", []byte("first"))
	drive.Throws[*wire.KeyAlreadyExistsException](t, c.TryPut("once", nil), "once")
	drive.Throws[undeclared](t, c.FinishBlobUpload(t.Context(), rival), "once", "exists")
	drive.Equal(t, "exists", exists(t, c, "once"), true)
	drive.SameBytes(t, "content", c.Get("once"), []byte("first"))

	drive.Must(t, c.DeleteBlob(t.Context(), "once"))
	c.Put("once", []byte("again"))
	drive.SameBytes(t, "content after a delete", c.Get("once"), []byte("again"))
}

func unfinishedCreateIsInvisible(t *testing.T, c *drive.Client) {
	session := c.Begin("unfinished")
	drive.Must(t, c.Send(session, []byte("half"), drive.Chunk))
	drive.Equal(t, "exists", exists(t, c, "unfinished"), false)
	drive.Must(t, c.CancelBlobUpload(t.Context(), session))
	c.Put("unfinished", []byte("whole"))
	drive.SameBytes(t, "content", c.Get("unfinished"), []byte("whole"))
}

func beginUpdate(t *testing.T, c *drive.Client, key, text string) (session string) {
	t.Helper()
	session, err := c.BeginUpdateBlob(t.Context(), key)
	drive.Must(t, err)
	drive.Must(t, c.Send(session, []byte(text), drive.Chunk))
	return session
}

func updateShowsWhenFinished(t *testing.T, c *drive.Client) {
	c.Put("updated", []byte("old"))
	cancelled, finished := beginUpdate(t, c, "updated", "never"), beginUpdate(t, c, "updated", "new")
	drive.Must(t, c.CancelBlobUpload(t.Context(), cancelled))
	drive.SameBytes(t, "before the finish", c.Get("updated"), []byte("old"))
	drive.Must(t, c.FinishBlobUpload(t.Context(), finished))
	drive.SameBytes(t, "after the finish", c.Get("updated"), []byte("new"))
}

func updateDoesNotReviveKey(t *testing.T, c *drive.Client) {
	c.Put("deleted", []byte("old"))
	session := beginUpdate(t, c, "deleted", "late")
	drive.Must(t, c.DeleteBlob(t.Context(), "deleted"))
	drive.Throws[undeclared](t, c.FinishBlobUpload(t.Context(), session), "deleted")
	drive.Must(t, c.CreateStateInZookeeper(t.Context(), "deleted"))
	drive.Equal(t, "exists", exists(t, c, "deleted"), false)
}

func downloadServesOneVersion(t *testing.T, c *drive.Client) {
	data := drive.Noise(9 * mib)
	c.Put("moving", data)
	begun, err := c.BeginBlobDownload(t.Context(), "moving")
	drive.Must(t, err)
	first, err := c.DownloadBlobChunk(t.Context(), begun.Session)
	drive.Must(t, err)
	c.Update("moving", []byte("replaced"))
	drive.Must(t, c.DeleteBlob(t.Context(), "moving"))
	rest, err := c.Drain(begun.Session)
	drive.Must(t, err)
	drive.SameBytes(t, "download", append(first, rest...), data)
}

func sessionsOutliveConnections(t *testing.T, c *drive.Client) {
	lost := drive.Dial(t, c.Addr)
	session := lost.Begin("resumed")
	drive.Must(t, lost.Send(session, []byte("before "), drive.Chunk))
	lost.Close()
	drive.Must(t, c.Send(session, []byte("after"), drive.Chunk))
	drive.Must(t, c.FinishBlobUpload(t.Context(), session))
	drive.SameBytes(t, "content", c.Get("resumed"), []byte("before after"))
}

func takesStormsKeys(t *testing.T, c *drive.Client) {
	keys := []string{
		"model.tar.gz", "two words", "tab\there", "...", ".hidden", "Key", "KEY", "données", "словарь", "辞書", "𠮷",
		"zookeeper", strings.Repeat("k", 1024),
	}
	for _, key := range keys {
		c.Put(key, []byte(key))
	}
	for _, key := range keys {
		drive.Equal(t, key+" exists", exists(t, c, key), true)
		drive.SameBytes(t, key, c.Get(key), []byte(key))
	}
}

func aclAndReplication(t *testing.T, c *drive.Client) {
	reader := &wire.AccessControl{Type: wire.AccessControlType_USER, Name: new("alice"), Access: 1}
	everyone := &wire.AccessControl{Type: wire.AccessControlType_OTHER, Access: 7}
	session, err := c.BeginCreateBlob(t.Context(), "guarded", &wire.SettableBlobMeta{Acl: []*wire.AccessControl{reader}})
	drive.Must(t, err)
	drive.Must(t, c.FinishBlobUpload(t.Context(), session))
	factor, err := c.UpdateBlobReplication(t.Context(), "guarded", 2)
	drive.Must(t, err)
	drive.Equal(t, "new factor", factor, 2)

	// An anonymous creator could not use its own blob without the grant to everyone.
	drive.Equal(t, "metadata", c.Meta("guarded").Settable,
		&wire.SettableBlobMeta{Acl: []*wire.AccessControl{reader, everyone}, ReplicationFactor: &factor})
	copies, err := c.GetBlobReplication(t.Context(), "guarded")
	drive.Must(t, err)
	drive.Equal(t, "copies on one Nimbus", copies, 1)
}

func fileDownload(t *testing.T, c *drive.Client) {
	data := drive.Noise(3 * mib)
	c.Put("file", data)
	session, err := c.BeginFileDownload(t.Context(), "file")
	drive.Must(t, err)
	var got []byte
	for more := true; more; {
		chunk, err := c.DownloadChunk(t.Context(), session)
		drive.Must(t, err)
		got, more = append(got, chunk...), len(chunk) > 0
	}
	drive.SameBytes(t, "content", got, data)
}

func TestListingSpansPages(t *testing.T) {
	onBoth(t, func(t *testing.T, addr string) {
		keys := make([]string, 1010)
		for i := range keys { // of the greatest length, so that a page is as large as it can be
			keys[i] = fmt.Sprintf("%01024d", i)
		}
		var writers errgroup.Group
		for share := range slices.Chunk(keys, 32) {
			c := drive.Dial(t, addr)
			writers.Go(func() (err error) {
				for i := 0; i < len(share) && err == nil; i++ {
					err = c.TryPut(share[i], nil)
				}
				return err
			})
		}
		drive.Must(t, writers.Wait())

		c := drive.Dial(t, addr)
		page, err := c.ListBlobs(t.Context(), "")
		drive.Must(t, err)
		if listed := c.Keys(); len(page.Keys) == len(keys) || !slices.Equal(listed, keys) {
			t.Errorf("listed %d keys, %d of them on the first page; want the %d stored, on several", len(listed), len(page.Keys), len(keys))
		}
	})
}
