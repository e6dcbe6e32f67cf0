package security

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// What the owner has. Each text is in one place only, so a reply that holds it has revealed that place.
const (
	ownersConf       = "conf-of-owner"
	ownersBolt       = "bolt-of-owner"
	ownersKey        = "key-of-owner"     // of a blob that the reader may read
	ownersDeleted    = "deleted-of-owner" // likewise
	ownersContent    = "content-of-owner"
	ownersCredential = "credential-of-owner"
	ownersTopology   = "common-1-" // which begins the id
)

// reveals says who finds what in each reply. Nobody finds anything else, in a reply or in an error.
var reveals = map[string]map[string]string{
	"getClusterInfo":           {ownersTopology: clusterUsers},
	"getTopologySummaries":     {ownersTopology: clusterUsers},
	"getTopologySummaryByName": {ownersTopology: clusterUsers},
	"getSupervisorPageInfo":    {ownersTopology: readers, ownersBolt: readers},
	"getTopologyHistory":       {ownersTopology: owners},
	"nimboListSupervisors":     {ownersTopology: readers},
	"nimboListReleases":        {ownersTopology: readers},
	"nimboGetHealth":           {ownersTopology: readers},
	"nimboDescribe":            {ownersTopology: readers},
	"getSupervisorAssignments": {ownersTopology: supervisors},

	"getTopologyConf":               {ownersConf: readers},
	"getTopologyPageInfo":           {ownersConf: readers, ownersBolt: readers},
	"getTopology":                   {ownersBolt: readers},
	"getUserTopology":               {ownersBolt: readers},
	"getTopologyInfo":               {ownersBolt: readers},
	"getTopologyInfoWithOpts":       {ownersBolt: readers},
	"getTopologyInfoByName":         {ownersBolt: readers, ownersTopology: readers},
	"getTopologyInfoByNameWithOpts": {ownersBolt: readers, ownersTopology: readers},

	"listBlobs":         {ownersKey: blobReaders, ownersTopology: owners + " supervisor"},
	"nimboListBlobs":    {ownersKey: blobReaders, ownersTopology: owners + " supervisor"},
	"nimboListDeleted":  {ownersDeleted: blobReaders},
	"downloadBlobChunk": {ownersContent: blobReaders},
	"downloadChunk":     {ownersContent: supervisors},
}

// checkRevealed goes by a call's results and its error. What the caller has sent itself does not count.
func checkRevealed(t *testing.T, method, role string, args, results []any) {
	t.Helper()
	text := func(values []any) (all string) {
		for _, value := range values {
			data, _ := json.Marshal(value) // which fails for maps by struct, and those hold no text but components' names
			all += fmt.Sprintf("%s %s", data, value)
		}
		return all
	}
	sent, got := text(args), text(results)
	for _, secret := range []string{ownersConf, ownersBolt, ownersKey, ownersDeleted, ownersContent, ownersCredential, ownersTopology} {
		want := slices.Contains(strings.Fields(reveals[method][secret]), role)
		if found := strings.Contains(got, secret); found != want && !strings.Contains(sent, secret) {
			t.Errorf("whether %s finds %s in the reply to %s: %t, want %t", role, secret, method, found, want)
		}
	}
}

func TestGroupsAloneLimitWhoMayUseTheCluster(t *testing.T) {
	s := newSite(t, settings{
		"nimbus.groups": []string{"team"}, "storm.group.mapping.service": drive.Plugins + "FixedGroupsMapping",
		"storm.group.mapping.service.params": settings{"storm.fixed.group.mapping": settings{"alice": []string{"team"}}},
	})
	s.as("alice").Submit("hers", withLogin)
	s.as("admin").Submit("admins", withLogin)
	drive.Throws[denial](t, failure(s.as("bob").BeginFileUpload(t.Context())))
}

func TestAnOutsiderLearnsNothingFromARefusal(t *testing.T) {
	s := newSite(t, settings{"storm.scheduler": "org.apache.storm.scheduler.resource.ResourceAwareScheduler"})
	alice, bob, ctx := s.as("alice"), s.as("bob"), t.Context()
	id := alice.Submit("hers", withLogin)
	drive.Throws[denial](t, bob.DeleteBlob(ctx, drive.JarKey(id))) // and not that it is in use

	status := func(c *drive.Client) string { return must(c.GetTopologySummary(ctx, id))(t).GetSchedStatus() }
	s.await("the scheduler's verdict", func() bool { return strings.Contains(status(alice), "The cause") })
	drive.Equal(t, "the status for another", status(bob), "Not enough resources to schedule after evicting lower priority topologies")
	drive.Equal(t, "in the list", must(bob.GetTopologySummaries(ctx))(t)[0].GetSchedStatus(), status(bob))
}

func TestSharingATopologyDoesNotShareItsCredentials(t *testing.T) {
	s := newSite(t)
	s.as("alice").Submit("hers", strings.Replace(withLogin, "{", `{"topology.users": ["bob"], `, 1))
	upload := func(user string, owner *string) error {
		return s.as(user).UploadNewCredentials(t.Context(), "hers", &wire.Credentials{Creds: map[string]string{"by": user}, TopoOwner: owner})
	}
	drive.Must(t, s.as("bob").Deactivate(t.Context(), "hers"))
	drive.Throws[denial](t, upload("bob", nil))
	drive.Throws[denial](t, upload("bob", new("alice")))
	drive.Must(t, upload("alice", nil))
	drive.Must(t, upload("admin", new("alice")))
}

func TestAnArtifactOfOneSubmitGoesWithItsTopology(t *testing.T) {
	s := newSite(t, settings{"nimbus.topology.blobstore.deletion.delay.ms": 0})
	alice, bob, ctx := s.as("alice"), s.as("bob"), t.Context()
	const shared, own = "dep-lib-1.0.jar", "dep-lib-1.0-0f8fad5b-d9cb-469f-a165-70867728950e.jar"
	code := drive.WordCount()
	code.DependencyArtifacts = []string{shared, own}
	for _, key := range code.DependencyArtifacts {
		alice.Put(key, []byte("a library"))
		drive.Must(t, alice.SetBlobMeta(ctx, key, sharing(read)))
	}
	drive.Throws[denial](t, bob.SubmitTopology(ctx, "his", bob.PutJar([]byte("a jar")), withLogin, code))
	drive.Must(t, alice.SubmitTopology(ctx, "hers", alice.PutJar([]byte("a jar")), withLogin, code))
	alice.Kill("hers")
	s.await("the clean-up", func() bool { return slices.Equal(alice.Keys(), []string{shared}) })
}
