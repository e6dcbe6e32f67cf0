package topology

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// defaultMessageTimeoutSecs is Storm's, for a stored conf that has none.
const defaultMessageTimeoutSecs = 30

// A Definition is a stored conf and code, and what follows from them. It is
// shared between goroutines: neither it nor anything that its methods return
// may be modified, except where a method says so.
type Definition struct {
	ID   string
	Conf conf.Map
	Code *wire.StormTopology // the user's components only

	components  []Component // in task order
	workers     int
	timeoutSecs int
	minCPU      float64
	figures     int64 // see weighResources
}

// New returns the topology with the given stored conf and code, and keeps
// both. It accepts what Storm 1.x and 2.x store. An error means damage, and is
// never an [InvalidError].
func New(id string, c conf.Map, code *wire.StormTopology) (*Definition, error) {
	parts, err := readParts(code)
	if err != nil {
		return nil, fmt.Errorf("stored code of topology %q is damaged: %w", id, err)
	}
	t, err := assemble(id, c, code, parts)
	if err != nil {
		return nil, fmt.Errorf("stored topology %q is damaged: %w", id, err)
	}
	return t, nil
}

// assemble derives a Definition. The parts are those of code.
func assemble(id string, c conf.Map, code *wire.StormTopology, parts []part) (*Definition, error) {
	t := &Definition{ID: id, Conf: c, Code: code}
	var err error
	if t.workers, err = count(c, keyWorkers, 1); err != nil {
		return nil, err
	}
	if t.timeoutSecs, err = count(c, keyMessageTimeout, defaultMessageTimeoutSecs); err != nil {
		return nil, err
	}
	t.minCPU, _ = c.Float(keyMinCPU)
	if t.components, err = layOut(c, parts, t.workers); err != nil {
		return nil, err
	}
	t.figures = weighResources(t.components)
	return t, nil
}

// Base returns the StormBase that a submission writes. The caller owns it.
func (d *Definition) Base(now time.Time, status wire.TopologyStatus) *wire.StormBase {
	base := &wire.StormBase{
		Name:               d.Conf.String(keyName),
		Status:             status,
		NumWorkers:         toInt32(d.workers),
		ComponentExecutors: make(map[string]int32, len(d.components)),
		LaunchTimeSecs:     new(toInt32(now.Unix())),
		Owner:              new(d.Owner()),
		Principal:          new(d.Conf.String(keyPrincipal)),
		ComponentDebug:     map[string]*wire.DebugOptions{}, // workers dereference it
	}
	if version, ok := d.Conf["topology.version"].(string); ok {
		base.TopologyVersion = &version
	}
	for _, c := range d.components {
		base.ComponentExecutors[c.ID] = toInt32(c.Hint)
	}
	return base
}

// Owner returns the user for whom supervisors run the topology.
func (d *Definition) Owner() string { return d.Conf.String(keyUser) }

// MappedKeys returns the keys of a conf's topology.blobstore.map, sorted.
func MappedKeys(c conf.Map) []string { return sortedKeys(c.Map(keyBlobs)) }

// DependencyKeys returns the keys of a code's jars and artifacts.
func DependencyKeys(code *wire.StormTopology) []string {
	return slices.Concat(code.DependencyJars, code.DependencyArtifacts)
}

// Needs returns the keys that workers download beside the topology's own three, sorted.
func (d *Definition) Needs() []string { return sortedSet(MappedKeys(d.Conf), DependencyKeys(d.Code)) }

// UploadedJars returns the dependencies that Storm's client uploaded for this topology alone.
func (d *Definition) UploadedJars() []string {
	return slices.DeleteFunc(sortedSet(OwnDependencies(d.Code)), func(key string) bool {
		return !strings.HasPrefix(key, "dep-") || strings.Contains(key, "/")
	})
}

// uniqueArtifact is how clients since Storm 3 name an artifact, anew for each submit. Earlier ones share one key.
var uniqueArtifact = regexp.MustCompile(`-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.jar$`)

// OwnDependencies returns the keys of a code's jars, and of those artifacts that no other submit uses.
func OwnDependencies(code *wire.StormTopology) []string {
	keys := slices.Clone(code.DependencyJars)
	for _, key := range code.DependencyArtifacts {
		if uniqueArtifact.MatchString(key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// RunsSpout reports whether a spout has an executor, with counts as for [Definition.Executors]. Storm runs no state spout.
func (d *Definition) RunsSpout(counts map[string]int32) bool {
	return slices.ContainsFunc(d.components, func(c Component) bool {
		return c.Spout && c.executors(counts) > 0 && d.Code.Spouts[c.ID] != nil
	})
}

// MessageTimeout returns topology.message.timeout.secs, which is also the
// default wait of a kill or rebalance.
func (d *Definition) MessageTimeout() time.Duration {
	return time.Duration(d.timeoutSecs) * time.Second
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K {
	return slices.Sorted(maps.Keys(m))
}

// ZooKeeperPayload returns the "user:password" with which the workers log in to ZooKeeper, or "" if they do not.
func (d *Definition) ZooKeeperPayload() string {
	if d.Conf.String(keyScheme) != "digest" {
		return ""
	}
	return d.Conf.String(keyPayload)
}
