package security

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// sharing returns an ACL under which alice keeps her rights, and bob has the given ones.
func sharing(rights int32) *wire.SettableBlobMeta {
	return &wire.SettableBlobMeta{Acl: append(granting("alice", read|write).Acl, granting("bob", rights).Acl...)}
}

func TestTransfersBelongToWhoBeganThem(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	alice, content := s.as("alice"), []byte("of alice")
	alice.Put("shared", content)
	drive.Must(t, alice.SetBlobMeta(ctx, "shared", sharing(read|write)))
	upload := must(alice.BeginUpdateBlob(ctx, "shared"))(t)
	download := must(alice.BeginBlobDownload(ctx, "shared"))(t).Session
	partJar, wholeJar := must(alice.BeginFileUpload(ctx))(t), alice.PutJar(content)

	unchanged := s.Unchanged()
	for _, other := range []*drive.Client{s.as("bob"), s.as("admin")} {
		drive.Throws[denial](t, other.UploadBlobChunk(ctx, upload, []byte("of another")))
		drive.Throws[denial](t, other.FinishBlobUpload(ctx, upload))
		drive.Throws[denial](t, other.CancelBlobUpload(ctx, upload))
		drive.Throws[denial](t, failure(other.DownloadBlobChunk(ctx, download)))
		drive.Throws[denial](t, other.UploadChunk(ctx, partJar, []byte("of another")))
		drive.Throws[denial](t, other.FinishFileUpload(ctx, partJar))
		drive.Throws[denial](t, other.SubmitTopology(ctx, "taken", wholeJar, withLogin, drive.WordCount()))
	}
	unchanged()

	alice = s.as("alice") // it is the identity that counts, not the connection
	drive.SameBytes(t, "download", must(alice.Drain(download))(t), content)
	drive.Must(t, alice.UploadBlobChunk(ctx, upload, []byte("new")))
	drive.Must(t, alice.FinishBlobUpload(ctx, upload))
	drive.SameBytes(t, "upload", alice.Get("shared"), []byte("new"))
	drive.Must(t, alice.UploadChunk(ctx, partJar, content))
	drive.Must(t, alice.FinishFileUpload(ctx, partJar))
	for name, jar := range map[string]string{"part": partJar, "whole": wholeJar} {
		key := drive.JarKey(alice.SubmitJar(name, jar, withLogin))
		drive.SameBytes(t, key, alice.Get(key), content)
		drive.Throws[denial](t, failure(s.as("bob").TryGet(key)))
	}
}

func TestAnUploadMeetsTheACLAtItsFinish(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	alice, bob := s.as("alice"), s.as("bob")
	alice.Put("shared", []byte("old"))
	drive.Must(t, alice.SetBlobMeta(ctx, "shared", sharing(write)))
	bobs, alices := must(bob.BeginUpdateBlob(ctx, "shared"))(t), must(alice.BeginUpdateBlob(ctx, "shared"))(t)
	drive.Must(t, bob.UploadBlobChunk(ctx, bobs, []byte("of bob")))

	drive.Must(t, alice.SetBlobMeta(ctx, "shared", sharing(read)))
	acl := alice.Meta("shared").Settable.Acl
	drive.Throws[denial](t, bob.FinishBlobUpload(ctx, bobs), "bob", "shared")
	drive.SameBytes(t, "content", alice.Get("shared"), []byte("old"))

	drive.Must(t, alice.FinishBlobUpload(ctx, alices))
	drive.Equal(t, "ACL after an upload that began under the old one", alice.Meta("shared").Settable.Acl, acl)
}

func TestATopologyNeedsRightsOnItsBlobs(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	alice, bob := s.as("alice"), s.as("bob")
	const key, mapping = "dep-private.jar", `{"topology.blobstore.map": {"dep-private.jar": {}}}`
	mapped := strings.TrimSuffix(withLogin, "}") + ", " + strings.TrimPrefix(mapping, "{")
	alice.Put(key, []byte("of alice"))
	bob.Submit("running", withLogin)
	jar := bob.PutJar([]byte("a jar"))
	rebalance := func() error {
		return bob.Rebalance(ctx, "running", &wire.RebalanceOptions{TopologyConfOverrides: new(mapping)})
	}
	withJar, withArtifact, withMissing := drive.WordCount(), drive.WordCount(), drive.WordCount()
	withJar.DependencyJars, withArtifact.DependencyArtifacts = []string{key}, []string{key}
	withMissing.DependencyJars = []string{"dep-missing.jar"}

	unchanged := s.Unchanged()
	drive.Throws[denial](t, rebalance(), key)
	drive.Throws[denial](t, bob.SubmitTopology(ctx, "mapped", jar, mapped, drive.WordCount()), key)
	drive.Throws[denial](t, bob.SubmitTopology(ctx, "artifact", jar, withLogin, withArtifact), key)
	drive.Throws[*wire.InvalidTopologyException](t, bob.SubmitTopology(ctx, "missing", jar, withLogin, withMissing), "dep-missing.jar")
	unchanged()

	drive.Must(t, alice.SetBlobMeta(ctx, key, sharing(read)))
	drive.Must(t, rebalance())
	bob.Submit("mapped", mapped)
	drive.Must(t, bob.SubmitTopology(ctx, "artifact", bob.PutJar([]byte("a jar")), withLogin, withArtifact))
	// A dependency jar is deleted with its topology.
	drive.Throws[denial](t, bob.SubmitTopology(ctx, "jar", jar, withLogin, withJar), key, "write")
	drive.Must(t, alice.SetBlobMeta(ctx, key, sharing(read|write)))
	drive.Must(t, bob.SubmitTopology(ctx, "jar", jar, withLogin, withJar))
}

func TestCleanUpDeletesOnlyWhatAManifestOwns(t *testing.T) {
	s := newSite(t, settings{"nimbus.monitor.freq.secs": 1, "nimbus.topology.blobstore.deletion.delay.ms": 0})
	alice, bob := s.as("alice"), s.as("bob")
	alice.Put("dep-of-alice.jar", []byte("her library"))
	claiming := drive.WordCount()
	claiming.DependencyJars = []string{"dep-of-alice.jar"}
	bob.Put("x-1-1700000000-stormcode.ser", must(wire.Marshal(claiming))(t))

	// Nor can he claim it by updating the code of a topology of his own.
	id := bob.Submit("job", withLogin)
	code := must(bob.GetUserTopology(t.Context(), id))(t)
	code.DependencyJars = claiming.DependencyJars
	bob.Update(drive.CodeKey(id), must(wire.Marshal(code))(t))
	bob.Kill("job")
	admin := s.as("admin")
	s.await("the clean-up", func() bool { return !slices.Contains(admin.Keys(), drive.JarKey(id)) })
	drive.Equal(t, "blobs", admin.Keys(), []string{"dep-of-alice.jar", "x-1-1700000000-stormcode.ser"})
}

func TestOwnerOutlastsAnOverrideOfItsUsers(t *testing.T) {
	s := newSite(t)
	alice := s.as("alice")
	id := alice.Submit("job", withLogin)
	options := &wire.RebalanceOptions{WaitSecs: new(int32(0)), TopologyConfOverrides: new(`{"topology.users": ["bob"]}`)}
	drive.Must(t, alice.Rebalance(t.Context(), "job", options))
	alice.AwaitStatus("job", "ACTIVE")
	drive.Mentions(t, must(s.as("bob").GetTopologyConf(t.Context(), id))(t), `"topology.users":["alice","bob"]`)
	alice.Kill("job")
}

func TestCredentialsAndTokenKeysStayOutOfTheBucket(t *testing.T) {
	s := newSite(t)
	alice := s.as("alice")
	id := alice.Submit("job", withLogin)
	drive.Must(t, alice.UploadNewCredentials(t.Context(), "job", &wire.Credentials{Creds: map[string]string{"ticket": drive.Secret}}))
	drive.Must(t, alice.Deactivate(t.Context(), "job"))
	s.nimbo.Kill()
	s.nimbo.Wipe()
	for _, name := range must(s.ZK.Children(t.Context(), "/"))(t) {
		drive.Must(t, coord.DeleteTree(t.Context(), s.ZK, "/"+name))
	}
	s.nimbo.Run("recover")
	s.start()

	workers := s.Connect(workersLogin)
	var credentials wire.Credentials
	s.await("new worker tokens", func() bool {
		node, err := workers.Get(t.Context(), "/credentials/"+id)
		return err == nil && wire.Unmarshal(node.Data, &credentials) == nil
	})
	drive.Equal(t, "credentials", slices.Sorted(maps.Keys(credentials.Creds)),
		[]string{"STORM_WORKER_TOKEN_DRPC", "STORM_WORKER_TOKEN_NIMBUS", "STORM_WORKER_TOKEN_SUPERVISOR"})
	drive.Must(t, failure(workers.Get(t.Context(), "/storms/"+id)))
	drive.Must(t, workers.Multi(t.Context(), coord.Create("/workerbeats/"+id+"/node-6700", nil)))
	drive.Equal(t, "a stranger is denied", errors.Is(failure(s.Connect("").Get(t.Context(), "/storms/"+id)), coord.ErrDenied), true)
}
