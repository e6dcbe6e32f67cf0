package security

import (
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// STORM-2701: a supervisor knows no admins, and fetches a blob only if its ACL lets the topology's owner read.
func TestAnAdminCannotMapABlobThatTheOwnerCannotRead(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	alice, admin := s.as("alice"), s.as("admin")
	const key, mapping = "private", `{"topology.blobstore.map": {"private": {}}}`
	mapped := strings.TrimSuffix(withLogin, "}") + ", " + strings.TrimPrefix(mapping, "{")
	alice.Put(key, []byte("of alice"))
	alice.Submit("hers", withLogin)
	s.as("bob").Submit("his", withLogin)
	jar := admin.PutJar([]byte("a jar"))
	withArtifact := drive.WordCount()
	withArtifact.DependencyArtifacts = []string{key}
	overrides := &wire.RebalanceOptions{TopologyConfOverrides: new(mapping)}

	type invalid = *wire.InvalidTopologyException
	unchanged := s.Unchanged()
	drive.Throws[invalid](t, admin.SubmitTopology(ctx, "mapped", jar, mapped, drive.WordCount()), key, "owner, admin")
	drive.Throws[invalid](t, admin.SubmitTopology(ctx, "artifact", jar, withLogin, withArtifact), key, "owner, admin")
	drive.Throws[invalid](t, admin.Rebalance(ctx, "his", overrides), key, "owner, bob")
	unchanged()

	drive.Must(t, admin.Rebalance(ctx, "hers", overrides))
	drive.Must(t, alice.SetBlobMeta(ctx, key, granting("admin", read)))
	admin.SubmitJar("mapped", jar, mapped)
}
