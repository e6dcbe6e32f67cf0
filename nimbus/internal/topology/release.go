package topology

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	// ReleasePrefix starts the keys of every release. The slash hides them from clients.
	ReleasePrefix = "releases/"
	releaseFormat = 1
	// maxListBytes bounds each list of names in a release, since every Nimbus holds all releases in memory.
	maxListBytes = 16 << 10
)

// accessKeys are the settings that say who may see and change a topology.
var accessKeys = []string{keyUsers, "topology.groups", "topology.readonly.users", "topology.readonly.groups"}

// ReleaseKey returns the blob key of the release that is made of a topology.
func ReleaseKey(id string) string { return ReleasePrefix + id }

// IDOfReleaseKey returns the topology that a key under ReleasePrefix belongs to.
func IDOfReleaseKey(key string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(key, ReleasePrefix), "/")
	return id
}

// A Release is a version of a name that can be started again. It holds no secret. docs/storage-format.md describes its
// encoding.
type Release struct {
	Format int `json:"format"`
	// Number counts the releases of the name.
	Number int    `json:"number"`
	ID     string `json:"id"`
	Name   string `json:"name"`

	Owner     string `json:"owner"`
	Principal string `json:"principal,omitempty"`
	// Access has those of the accessKeys that its conf set.
	Access map[string][]string `json:"access,omitempty"`

	Version   string    `json:"version,omitempty"`
	Submitted time.Time `json:"submitted"`
	Ended     time.Time `json:"ended,omitzero"`
	// Workers and Executors are its sizes after any rebalances.
	Workers   int32            `json:"workers"`
	Executors map[string]int32 `json:"executors,omitempty"`

	Jar          Held         `json:"jar"`
	Code         Held         `json:"code"`
	Conf         Held         `json:"conf"`
	Dependencies []Dependency `json:"dependencies,omitempty"`
	// Mapped is the keys of its topology.blobstore.map. Those blobs have lives of their own, and are not held.
	Mapped []string `json:"mapped,omitempty"`
}

// Held is a content that a release holds on to.
type Held struct {
	// Key is the hidden key that shares the object, and From the key that the topology had it under.
	Key  string `json:"key"`
	From string `json:"from"`
	// SHA256 is empty if From had no blob when the topology ended.
	SHA256 string `json:"sha256,omitempty"`
	Size   int64  `json:"size,omitempty"`
}

// Dependency is a held jar or artifact.
type Dependency struct {
	Held
	// Owned is set for one that is deleted with the topology.
	Owned bool `json:"owned,omitempty"`
	// Public and Readers say whom its ACL let read it: everybody, or these users.
	Public  bool     `json:"public,omitempty"`
	Readers []string `json:"readers,omitempty"`
}

// NewRelease describes a version of a name. It leaves the number, the end and what the store knows of the contents to
// the caller. If the topology's blobs cannot be read, the release admits its submitter alone.
func NewRelease(t *Topology, ownedJars []string) Release {
	name, _ := NameOfID(t.ID)
	held := func(role, from string) Held { return Held{Key: ReleaseKey(t.ID) + "/" + role, From: from} }
	r := Release{
		Format: releaseFormat, ID: t.ID, Name: name,
		Owner: t.Base.GetOwner(), Principal: t.Base.GetPrincipal(), Access: map[string][]string{},
		Version: t.Base.GetTopologyVersion(), Submitted: time.Unix(int64(t.Base.GetLaunchTimeSecs()), 0).UTC(),
		Workers: t.Base.NumWorkers, Executors: t.Base.ComponentExecutors,
		Jar: held("jar", JarKey(t.ID)), Code: held("code", CodeKey(t.ID)), Conf: held("conf", ConfKey(t.ID)),
	}
	if t.Definition == nil {
		return r
	}
	for _, key := range accessKeys {
		if names := t.Conf().Strings(key); len(names) > 0 {
			r.Access[key] = Shortlist(names)
		}
	}
	for i, key := range sortedSet(DependencyKeys(t.Definition.Code)) {
		role := "dependency-" + strconv.Itoa(i+1)
		r.Dependencies = append(r.Dependencies, Dependency{Held: held(role, key), Owned: slices.Contains(ownedJars, key)})
	}
	r.Mapped = MappedKeys(t.Conf())
	return r
}

// Shortlist returns as many of the names as a release has room for in one list.
func Shortlist(names []string) []string {
	size := 0
	for i, name := range names {
		size += len(name) + len(`"",`)
		if size > maxListBytes {
			return slices.Clone(names[:i])
		}
	}
	return names
}

// Contents returns all that the release holds.
func (r Release) Contents() []Held {
	contents := []Held{r.Jar, r.Code, r.Conf}
	for _, d := range r.Dependencies {
		contents = append(contents, d.Held)
	}
	return contents
}

// ForAuthorizer returns a topology that admits exactly whom the release does. It is good for nothing else.
func (r Release) ForAuthorizer() *Topology {
	lists := conf.Map{}
	for key, names := range r.Access {
		lists[key] = names
	}
	base := &wire.StormBase{Name: r.Name, Owner: &r.Owner, Principal: &r.Principal}
	return &Topology{ID: r.ID, Base: base, Definition: &Definition{ID: r.ID, Conf: lists}}
}

// Encode returns the content of the release's key.
func (r Release) Encode() ([]byte, error) { return json.Marshal(r) }

// DecodeRelease reads the release of the topology with the id. It ignores fields that it does not know.
func DecodeRelease(id string, data []byte) (Release, error) {
	var r Release
	if err := json.Unmarshal(data, &r); err != nil {
		return Release{}, err
	}
	name, _ := NameOfID(id)
	foreign := func(h Held) bool { return !strings.HasPrefix(h.Key, ReleaseKey(id)+"/") }
	if r.Format < releaseFormat || r.ID != id || r.Name != name || r.Number < 1 || slices.ContainsFunc(r.Contents(), foreign) {
		return Release{}, fmt.Errorf("it is not a release of topology %s", id)
	}
	return r, nil
}
