package security

import (
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// loginAnd returns withLogin with further settings.
func loginAnd(members string) string {
	return strings.TrimSuffix(withLogin, "}") + ", " + members + "}"
}

// storedConf has the secrets that getTopologyConf leaves out.
func (s *site) storedConf(id string) string {
	return string(must(wire.Decompress(s.as("admin").Get(drive.ConfKey(id))))(s.t))
}

// end kills "job", and waits until it is a release.
func (s *site) end(c *drive.Client, id string) {
	s.t.Helper()
	c.Kill("job")
	s.await("the clean-up", func() bool { return !slices.Contains(c.Keys(), drive.JarKey(id)) })
}

func TestAReleaseStaysItsOwnersWhenTheNameIsReused(t *testing.T) {
	s := newSite(t, settings{"nimbo.releases.keep": 1})
	alice, bob, reader := s.as("alice"), s.as("bob"), s.as("ui")
	hers := alice.Submit("job", loginAnd(`"topology.readonly.users": ["ui"]`))
	drive.Equal(t, "what bob sees while it runs", bob.ReleaseIDs("job"), nil)
	drive.Throws[denial](t, failure(bob.TryRollback("job", 0)), "bob", "roll it back")
	s.end(alice, hers)

	drive.Equal(t, "what bob sees", bob.ReleaseIDs("job"), nil)
	drive.Throws[*wire.InvalidTopologyException](t, failure(bob.TryRollback("job", 0)), "no earlier release")
	drive.Throws[*wire.InvalidTopologyException](t, failure(bob.TryRollback("job", 1)), "no release 1")
	drive.Equal(t, "what a reader sees", reader.ReleaseIDs("job"), []string{hers})
	drive.Throws[denial](t, failure(reader.TryRollback("job", 1)), "ui")

	var his []string
	for range 2 {
		his = append(his, bob.Submit("job", withLogin))
		s.end(bob, his[len(his)-1])
	}
	running := bob.Submit("job", withLogin)
	s.await("bob's older release to go", func() bool { return slices.Equal(bob.ReleaseIDs("job"), []string{running, his[1]}) })
	drive.Equal(t, "what alice sees", alice.ReleaseIDs("job"), []string{hers})
	drive.Equal(t, "what an admin sees", s.as("admin").ReleaseIDs("job"), []string{running, his[1], hers})
	drive.Throws[denial](t, failure(alice.TryRollback("job", 1)), "alice", "roll it back")

	s.end(bob, running)
	begun := must(alice.TryRollback("job", 0))(t)
	drive.Equal(t, "alice's latest release", begun.Release, 1)
	drive.Mentions(t, s.storedConf(begun.ID), workersLogin)
}

func TestARollbackRunsAsItsCaller(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	alice, bob := s.as("alice"), s.as("bob")
	code := drive.WordCount()
	code.DependencyJars, code.DependencyArtifacts = []string{"dep-own.jar"}, []string{"dep-artifact.jar"}
	for _, key := range []string{"dep-own.jar", "dep-artifact.jar", "dictionary"} {
		alice.Put(key, []byte("of alice"))
	}
	submit := func() string {
		options := &wire.SubmitOptions{
			InitialStatus: wire.TopologyInitialStatus_ACTIVE, Creds: &wire.Credentials{Creds: map[string]string{"key": "of alice"}},
		}
		conf := loginAnd(`"topology.users": ["bob"], "topology.blobstore.map": {"dictionary": {}}`)
		drive.Must(t, alice.SubmitTopologyWithOpts(ctx, "job", alice.PutJar([]byte("a jar")), conf, code, options))
		return must(alice.GetTopologySummaryByName(ctx, "job"))(t).ID
	}
	s.end(alice, submit())

	// Deleting a private blob does not make its content anybody's.
	drive.Must(t, alice.DeleteBlob(ctx, "dep-artifact.jar"))
	drive.Throws[denial](t, failure(bob.TryRollback("job", 1)), "dep-artifact.jar")
	alice.Put("dep-own.jar", []byte("of alice"))
	alice.Put("dep-artifact.jar", []byte("of alice"))
	drive.Must(t, alice.SetBlobMeta(ctx, "dep-artifact.jar", sharing(read)))
	s.end(alice, submit())
	drive.Throws[denial](t, failure(bob.TryRollback("job", 2)), "dictionary")
	drive.Must(t, alice.SetBlobMeta(ctx, "dictionary", sharing(read)))

	alice.Put("dep-own.jar", []byte("a later one of alice"))
	drive.StartSupervisor(t, s.ZK, drive.SupervisorConfig{ID: "node", Slots: 2, Poll: -1}) // whose workers stay starting
	running := submit()
	s.await("an assignment", func() bool { return len(s.Znodes("/assignments")) == 1 })
	id := bob.Rollback("job", 2)
	drive.Equal(t, "its owner", must(bob.GetTopologySummary(ctx, id))(t).GetOwner(), "bob")
	conf := s.storedConf(id)
	drive.Mentions(t, conf, `"topology.submitter.principal":"bob"`, `"topology.users":["alice","bob"]`)
	drive.Equal(t, "it has alice's login", strings.Contains(conf, workersLogin), false)
	for of, want := range map[string]string{running: "of alice", id: ""} {
		var credentials wire.Credentials
		drive.Must(t, wire.Unmarshal(must(s.ZK.Get(ctx, "/credentials/"+of))(t).Data, &credentials))
		drive.Equal(t, "the credentials of "+of, credentials.Creds["key"], want)
	}
	drive.Equal(t, "its dependency", string(bob.Get(must(bob.GetUserTopology(ctx, id))(t).DependencyJars[0])), "of alice")
	drive.Throws[denial](t, failure(bob.TryGet("dep-own.jar")))
	drive.Throws[denial](t, failure(alice.TryGet(drive.JarKey(id))))
}

func TestAReleaseHoldsNoBlobThatItsOwnerMayNotRead(t *testing.T) {
	s := newSite(t)
	alice, bob := s.as("alice"), s.as("bob")
	alice.Put("dep-private.jar", []byte("of alice"))
	id := bob.Submit("job", withLogin)
	var code wire.StormTopology
	drive.Must(t, wire.Unmarshal(bob.Get(drive.CodeKey(id)), &code))
	code.DependencyJars = []string{"dep-private.jar"}
	bob.Update(drive.CodeKey(id), must(wire.Marshal(&code))(t))
	s.end(bob, id)

	drive.Must(t, alice.DeleteBlob(t.Context(), "dep-private.jar"))
	for _, c := range []*drive.Client{bob, s.as("admin")} {
		drive.Throws[*wire.InvalidTopologyException](t, failure(c.TryRollback("job", 1)), "lacks its copy", "dep-private.jar")
	}
}
