package topology

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	// ManifestPrefix starts the key of each manifest. The slash hides it from clients.
	ManifestPrefix = "topologies/"
	manifestFormat = 1
)

// ManifestKey returns the blob key of a topology's manifest.
func ManifestKey(id string) string { return ManifestPrefix + id }

// A Manifest is all that the bucket knows of a topology: what it owns, what it needs, and its state. It holds no secret.
// docs/storage-format.md describes its encoding.
type Manifest struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Name   string `json:"name"`
	Owner  string `json:"owner"`

	Jar  string `json:"jar"`
	Code string `json:"code"`
	Conf string `json:"conf"`
	// OwnedJars is the dependencies that were uploaded for this topology, and go with it. It is fixed at the start, so
	// that an update of the code blob cannot claim somebody else's.
	OwnedJars []string `json:"owned_jars,omitempty"`
	// Needs is the dependencies and mapped blobs that its workers download, sorted.
	Needs []string `json:"needs,omitempty"`

	// Replaces is the id of the version that a deploy is trying this one against. It stays unless the deploy succeeds.
	Replaces string `json:"replaces,omitempty"`

	// Base has the name and status that the topology would have if no deploy were under way.
	Base     *wire.StormBase `json:"-"`
	Deadline time.Time       `json:"deadline,omitzero"`
}

// encodedManifest has the StormBase as ZooKeeper does.
type encodedManifest struct {
	Manifest
	Base []byte `json:"base"`
}

// NewManifest describes a topology. It takes the owned jars from before, and the needs too if the topology's blobs
// cannot be read.
func NewManifest(t *Topology, before Manifest) Manifest {
	base := t.Deploy.restingBase(t)
	m := Manifest{
		Format: manifestFormat, ID: t.ID, Name: base.Name, Owner: t.Base.GetOwner(),
		Jar: JarKey(t.ID), Code: CodeKey(t.ID), Conf: ConfKey(t.ID), OwnedJars: before.OwnedJars,
		Base: base, Deadline: t.Deadline.UTC().Truncate(time.Millisecond),
	}
	switch d := t.Deploy; {
	case d != nil && d.New == t.ID && !d.Succeeded():
		m.Replaces = d.Old
	case d == nil && m.Killed():
		m.Replaces = before.Replaces
	}
	needs := before.Needs
	if t.Definition != nil {
		needs = t.Definition.Needs()
	}
	overrides, _ := parseConf(PendingRebalance(t.Base).GetTopologyConfOverrides()) // invalid ones are never applied
	m.Needs = sortedSet(needs, MappedKeys(overrides))
	return m
}

// Blobs returns the keys of the topology's own three blobs.
func (m Manifest) Blobs() []string { return []string{m.Jar, m.Code, m.Conf} }

// Owns returns the keys that are deleted with the topology.
func (m Manifest) Owns() []string { return sortedSet(m.Blobs(), m.OwnedJars) }

// Killed reports whether the topology must never be brought back.
func (m Manifest) Killed() bool { return m.Base.Status == wire.TopologyStatus_KILLED }

// Equal reports whether two manifests of one topology say the same.
func (m Manifest) Equal(other Manifest) bool {
	return slices.Equal(m.OwnedJars, other.OwnedJars) && slices.Equal(m.Needs, other.Needs) &&
		m.Replaces == other.Replaces && m.Base.Equals(other.Base) && m.Deadline.Equal(other.Deadline)
}

// Encode returns the content of the manifest's key.
func (m Manifest) Encode() ([]byte, error) {
	base, err := wire.Marshal(m.Base)
	if err != nil {
		return nil, err
	}
	return json.Marshal(encodedManifest{Manifest: m, Base: base})
}

// DecodeManifest reads the manifest of the topology with the id. It ignores fields that it does not know.
func DecodeManifest(id string, data []byte) (Manifest, error) {
	var encoded encodedManifest
	if err := json.Unmarshal(data, &encoded); err != nil {
		return Manifest{}, err
	}
	m := encoded.Manifest
	if m.Format < manifestFormat || m.ID != id || m.Jar == "" || m.Code == "" || m.Conf == "" {
		return Manifest{}, fmt.Errorf("it is not a manifest of topology %s", id)
	}
	m.Base = new(wire.StormBase)
	if err := wire.Unmarshal(encoded.Base, m.Base); err != nil {
		return Manifest{}, fmt.Errorf("its StormBase: %w", err)
	}
	return m, nil
}

func sortedSet(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
