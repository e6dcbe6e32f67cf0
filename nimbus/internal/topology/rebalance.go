package topology

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Rebalance returns what the topology and its base become when a rebalance
// expires. next is d itself if neither conf nor code changes, and has d's Code
// if that does not. nextBase is a shallow copy with its own executor counts.
// Every error is an [InvalidError].
//
// Applying the same options to either result, or to both, changes nothing
// further, so a rebalance that was stored in part can be repeated.
//
// Left to the caller: whether next's [MappedKeys] are readable.
func (d *Definition) Rebalance(cluster conf.Map, base *wire.StormBase, o *wire.RebalanceOptions) (next *Definition, nextBase *wire.StormBase, err error) {
	if next, nextBase, err = d.rebalance(cluster, base, orZero(o)); err != nil {
		return nil, nil, invalid(err)
	}
	return next, nextBase, nil
}

func (d *Definition) rebalance(cluster conf.Map, base *wire.StormBase, o *wire.RebalanceOptions) (*Definition, *wire.StormBase, error) {
	if o.GetWaitSecs() < 0 {
		return nil, nil, fmt.Errorf("wait_secs must not be negative, but is %d", o.GetWaitSecs())
	}
	end, err := admit(o.GetTopologyConfOverrides(), d.Code)
	if err != nil {
		return nil, nil, err
	}
	defer end()
	parts, err := readParts(d.Code)
	if err != nil {
		return nil, nil, err
	}
	overrides, err := d.readOverrides(cluster, o.GetTopologyConfOverrides(), parts)
	if err != nil {
		return nil, nil, fmt.Errorf("conf overrides: %w", err)
	}
	next, err := d.overridden(cluster, overrides, o.TopologyResourcesOverrides, parts)
	if err != nil {
		return nil, nil, err
	}
	nextBase := *base
	if workers := int(o.GetNumWorkers()); workers != 0 {
		if err := checkWorkers(cluster, workers); err != nil {
			return nil, nil, err
		}
		nextBase.NumWorkers = o.GetNumWorkers()
	}
	nextBase.ComponentExecutors = next.recount(base.ComponentExecutors, overrides)
	return next, &nextBase, next.mergeCounts(cluster, nextBase.ComponentExecutors, o.NumExecutors)
}

func checkWorkers(cluster conf.Map, workers int) error {
	const rule = "num_workers must be from 0 to %d, not %d"
	switch {
	case workers < 0:
		return fmt.Errorf(rule, maxWorkers, workers)
	case workers > maxWorkers:
		return limitWorkers.Errorf(rule, maxWorkers, workers)
	}
	return checkQuotas(cluster, conf.Map{keyWorkers: number(workers)}, nil)
}

// protectedKeys are never overridden, nor are those that [enforceCluster] sets.
var protectedKeys = []string{
	"storm.id", keyName, keyUser, keyPrincipal, keyMinCPU, "storm.local.hostname", keyScheme, keyPayload,
}

// readOverrides returns the overrides that may apply, treated as they would be in a submission.
func (d *Definition) readOverrides(cluster conf.Map, text string, parts []part) (conf.Map, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	own, err := readSubmitted(text)
	if err != nil {
		return nil, err
	}
	dropForbidden(own, cluster)
	enforced := conf.Map{}
	enforceCluster(enforced, cluster)
	maps.DeleteFunc(own, func(key string, _ any) bool { return has(enforced, key) || slices.Contains(protectedKeys, key) })

	if has(own, keyUsers) {
		addUser(own, d.Conf.String(keyPrincipal))
	}
	if has(own, "topology.metrics.reporters") {
		setReporters(own, cluster, own)
	}
	if has(own, keyKryoRegister) || has(own, keyKryoDecorators) {
		err = setKryo(own, d.Conf.With(own), parts)
	}
	err = cmp.Or(err, capWorkerTimeout(own, cluster, own), checkPolicy(cluster, own, nil))
	restoreIntegers(own)
	return own, err
}

// overridden returns the topology with the overrides applied, to parts as well.
func (d *Definition) overridden(cluster, overrides conf.Map, resources map[string]map[string]float64, parts []part) (*Definition, error) {
	code, err := overrideResources(d.Code, parts, resources)
	if err != nil {
		return nil, err
	}
	stored := d.Conf.With(overrides)
	before, after := d.Conf.JSON(), stored.JSON()
	if code == d.Code && bytes.Equal(before, after) {
		return d, nil
	}
	if len(after) > max(len(before), maxConfBytes) {
		return nil, limitConf.Errorf("conf overrides: the stored conf would exceed the limit of %d bytes", maxConfBytes)
	}
	// The stored conf has the cluster's default requests, which submission did not hold against the limit.
	requests := append(sortedKeys(componentKeys), keyResources, keyMaxHeap)
	if code != d.Code || slices.ContainsFunc(requests, func(key string) bool { return has(overrides, key) }) {
		if err := checkHeap(cluster, stored, parts); err != nil {
			return nil, err
		}
	}
	next, err := assemble(d.ID, stored, code, parts)
	if err != nil {
		return nil, err
	}
	return next, d.newFault(next, cluster, parts)
}

// newFault returns the first fault of next that d does not have. Another Nimbus may have accepted what this one would
// not, and that is no reason to refuse a rebalance.
func (d *Definition) newFault(next *Definition, cluster conf.Map, parts []part) (first error) {
	rules := slices.Concat(structureRules(parts), supervisorRules, rebalanceRules)
	known := map[string]bool{}
	d.inspect(cluster, rules, func(err error) { known[err.Error()] = true })
	next.inspect(cluster, rules, func(err error) {
		if first == nil && !known[err.Error()] {
			first = err
		}
	})
	return first
}

// overrideResources writes the amounts into the components' confs: in parts,
// and in a copy of code. It returns code itself if they say so already.
func overrideResources(code *wire.StormTopology, parts []part, resources map[string]map[string]float64) (*wire.StormTopology, error) {
	confs := map[string]string{}
	for _, id := range sortedKeys(resources) {
		i, found := slices.BinarySearchFunc(parts, id, func(p part, id string) int { return strings.Compare(p.id, id) })
		if !found {
			return nil, fmt.Errorf("resource overrides: the topology has no spout or bolt %q of its own", id)
		}
		p := &parts[i]
		before := p.conf.JSON()
		if err := p.request(resources[id]); err != nil {
			return nil, p.blame(err)
		}
		if after := p.conf.JSON(); len(after) > maxConfBytes {
			return nil, p.blame(limitConf.Errorf("its conf would be over the limit of %d bytes", maxConfBytes))
		} else if !bytes.Equal(before, after) {
			confs[id] = string(after)
		}
	}
	if len(confs) == 0 {
		return code, nil
	}
	return withCommons(code, func(id string, common *wire.ComponentCommon) {
		if text, ok := confs[id]; ok {
			common.JSONConf = &text
		}
	}), nil
}

// request puts the amounts in the component's resources map, and removes their other spellings.
func (p *part) request(amounts map[string]float64) error {
	if len(amounts) == 0 {
		return nil
	}
	aliases := maps.Clone(componentKeys)
	aliases[oldNodeCPU] = cpu
	named := map[string]any{}
	maps.Copy(named, p.conf.Map(keyResources))
	for _, key := range sortedKeys(amounts) {
		amount, name := amounts[key], cmp.Or(aliases[key], key)
		if !validAmount(amount) {
			return fmt.Errorf("it cannot request %v of %s; %s", amount, key, amountRule)
		}
		if old, ok := conf.Map(named).Float(name); !ok || old != amount {
			named[name] = decimal(amount)
		}
		for alias, meant := range aliases {
			if meant == name {
				delete(named, alias)
				delete(p.conf, alias)
			}
		}
	}
	p.conf[keyResources] = named
	return nil
}

// decimal writes a number that Java reads as a Double.
func decimal(f float64) json.Number {
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return json.Number(text)
}

// recount returns a copy of counts in which the system components that the
// overrides size have an executor for each task. It does not ask what changed,
// because d may have had the overrides before the counts did.
func (d *Definition) recount(counts map[string]int32, overrides conf.Map) map[string]int32 {
	sized := func(key string) bool { return has(overrides, key) || d.Conf[key] == nil && has(overrides, keyWorkers) }
	resized := func(id string) bool {
		return id == ackerID && sized(keyAckers) || id == eventLoggerID && sized(keyEventLoggers) ||
			strings.HasPrefix(id, "__metrics") && has(overrides, keyConsumers) // 1.x has no underscore after it
	}
	next := make(map[string]int32, len(counts))
	for id, n := range counts {
		if !resized(id) {
			next[id] = n
		}
	}
	for _, c := range d.components {
		if resized(c.ID) {
			next[c.ID] = toInt32(c.Hint)
		}
	}
	return next
}

// mergeCounts writes the requested executor counts into counts.
func (d *Definition) mergeCounts(cluster conf.Map, counts, requested map[string]int32) error {
	if len(requested) == 0 {
		return nil
	}
	for _, id := range sortedKeys(requested) {
		switch _, known := d.Component(id); {
		case !known && !isSystem(id): // Storm lets a script name system components that this topology lacks
			return fmt.Errorf("the topology has no component %q", id)
		case requested[id] < 1:
			return fmt.Errorf("component %q: it needs at least 1 executor, not %d", id, requested[id])
		case known:
			counts[id] = requested[id]
		}
	}
	all, own := 0, 0
	for id, n := range counts {
		all += max(int(n), 0)
		if !isSystem(id) {
			own += max(int(n), 0)
		}
	}
	if all > maxExecutors {
		id := slices.MaxFunc(sortedKeys(counts), func(a, b string) int { return cmp.Compare(counts[a], counts[b]) })
		return limitTasks.Errorf("component %q: %d executors take the topology over the limit of %d", id, counts[id], maxExecutors)
	}
	return checkQuota(cluster, "nimbus.executors.perTopology", own, "executors")
}
