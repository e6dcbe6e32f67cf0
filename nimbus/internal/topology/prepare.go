package topology

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Limits on one topology, far above real ones. Each is checked before memory
// is spent in proportion to it.
const (
	maxConfBytes  = 8 << 20   // of the submitted conf, and of each component's
	maxComponents = 50_000    // spouts and bolts
	maxTasks      = 1_000_000 // ackers, event loggers and metrics consumers included
	maxExecutors  = 1_000_000 // all parallelism hints together
	maxWorkers    = 100_000
	maxConsumers  = 100 // entries of topology.metrics.consumer.register
	maxResources  = 100 // names in one topology.component.resources.map

	maxResourceNameBytes = 256 << 20 // of the topology's resources map, times the components
)

const (
	limitName        limits.Name = "topology_name"
	limitConf        limits.Name = "topology_conf"
	limitComponents  limits.Name = "topology_components"
	limitTasks       limits.Name = "topology_tasks" // and executors
	limitWorkers     limits.Name = "topology_workers"
	limitConsumers   limits.Name = "topology_consumers"
	limitResources   limits.Name = "topology_resources"
	limitConstraints limits.Name = "topology_constraints"
	limitQuota       limits.Name = "topology_quota"
)

// An InvalidError refuses a submission or a name. Clients receive it as
// InvalidTopologyException.
type InvalidError struct {
	Msg   string
	cause error // which may name a limit
}

func (e *InvalidError) Error() string { return e.Msg }

func (e *InvalidError) Unwrap() error { return e.cause }

func invalid(cause error) error { return &InvalidError{Msg: cause.Error(), cause: cause} }

func invalidf(format string, args ...any) error { return invalid(fmt.Errorf(format, args...)) }

// A Submission is a topology as a client sent it, and who sent it.
type Submission struct {
	ID, Name, ConfJSON string
	Code               *wire.StormTopology

	User   string // the caller's local name; empty if anonymous
	OSUser string // Nimbus's own user, who owns anonymous submissions
	Storms Storms
}

// Prepare checks a submission and returns the topology to store. Every error
// is an [InvalidError]. The arguments are not modified, but the result shares
// memory with them. Topologies inherit all of cluster, so it must not hold the
// daemon's secrets.
//
// Left to the caller: authorization, whether the name is free, whether the
// [MappedKeys] are readable, and the user that
// supervisor.run.worker.as.user requires.
func Prepare(cluster conf.Map, s Submission) (*Definition, error) {
	if err := CheckName(s.Name); err != nil {
		return nil, err
	}
	t, err := prepare(cluster, s)
	if err != nil {
		return nil, invalid(err)
	}
	return t, nil
}

func prepare(cluster conf.Map, s Submission) (*Definition, error) {
	if err := checkValues("the components' confs", WeighConfs(s.Code), maxParsedParts); err != nil {
		return nil, err
	}
	end, err := admit(s.ConfJSON, s.Code)
	if err != nil {
		return nil, err
	}
	defer end()
	submitted, err := readSubmitted(s.ConfJSON)
	if err != nil {
		return nil, fmt.Errorf("topology conf: %w", err)
	}
	parts, err := readParts(s.Code)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkPolicy(cluster, submitted, parts), checkCredentials(cluster, submitted)); err != nil {
		return nil, err
	}
	stored, err := storedConf(cluster, submitted, s, parts)
	if err != nil {
		return nil, err
	}
	code, err := fixTasks(cluster.With(stored), s.Code, parts)
	if err != nil {
		return nil, err
	}
	t, err := assemble(s.ID, stored, code, parts)
	if err == nil && ResourceAware(cluster) {
		t, err = t.withEstimatedAckers(cluster, parts)
	}
	if err != nil {
		return nil, err
	}
	var first error
	t.inspect(cluster, slices.Concat(structureRules(parts), supervisorRules), func(err error) { first = cmp.Or(first, err) })
	return t, first
}

func readSubmitted(confJSON string) (conf.Map, error) {
	c, err := parseConf(confJSON)
	if err != nil {
		return nil, err
	}
	dropOwnKeys(c)
	return c, c.Validate()
}

// fixTasks writes each component's task count into its conf, where workers
// require it: in parts, and in the returned copy of code.
func fixTasks(c conf.Map, code *wire.StormTopology, parts []part) (*wire.StormTopology, error) {
	confs := make(map[string]string, len(parts))
	for i := range parts {
		p := &parts[i]
		tasks, err := p.tasks(c)
		if err != nil {
			return nil, p.blame(err)
		}
		p.conf[keyTasks] = number(tasks)
		restoreIntegers(p.conf)
		confs[p.id] = string(p.conf.JSON())
		if len(confs[p.id]) > maxConfBytes { // escaping grew it, and New would refuse it
			return nil, p.blame(limitConf.Errorf("its stored conf would exceed the limit of %d bytes", maxConfBytes))
		}
	}
	return withCommons(code, func(id string, common *wire.ComponentCommon) {
		common.JSONConf = new(confs[id])
	}), nil
}

// tasks returns the component's task count under the topology conf c.
func (p *part) tasks(c conf.Map) (int, error) {
	source := func(key string) conf.Map {
		if _, own := p.conf[key]; own {
			return p.conf
		}
		return c
	}
	tasks, err := count(source(keyTasks), keyTasks, p.hint())
	if err != nil {
		return 0, err
	}
	if tasks != 0 && p.hint() <= 0 {
		return 0, fmt.Errorf("its parallelism hint must be positive, not %d", p.hint())
	}
	limit, err := count(source(keyMaxTasks), keyMaxTasks, tasks)
	return min(tasks, limit), err
}
