package conf

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/internal/textfile"
)

const poolsURIKey = "scheduler.config.loader.uri"

// A poolFormat is how one scheduler's pools are written.
type poolFormat struct {
	key  string // in every source
	file string // in the conf directory
	kind kind
}

var (
	resourcePools = poolFormat{"resource.aware.scheduler.user.pools", "user-resource-pools.yaml",
		mapOf("a map of users to maps of amounts, such as {cpu: 400, memory: 8192}", notNull(mapOf("", notNull(aNonNegativeNumber))))}
	nodePools = poolFormat{"multitenant.scheduler.user.pools", "multitenant-scheduler.yaml",
		mapOf("a map of users to numbers of nodes", notNull(aNonNegativeInteger))}
)

// poolSources is where the pools are looked for, in order.
type poolSources struct {
	poolFormat
	named, usual string // files; either may be ""
	conf         Map
}

// poolReader returns what reads the pools, now and whenever they are wanted again. A fault that they have now stops start-up.
func (l *loader) poolReader(format poolFormat) func() (options.Pools, []string, error) {
	sources := poolSources{poolFormat: format, named: l.poolFile(), conf: l.values}
	if l.dir != "" {
		sources.usual = filepath.Join(l.dir, format.file)
	}
	if v := l.values[format.key]; !format.kind.accepts(v) {
		l.failf(format.key, "%s", format.kind.entryComplaint(v))
		return nil
	}
	_, notes, err := sources.read()
	l.warnings = append(l.warnings, notes...)
	if err != nil {
		l.errs = append(l.errs, err)
		l.refused = append(l.refused, poolsURIKey)
	}
	return sources.read
}

// poolFile returns the file that scheduler.config.loader.uri names, or "".
func (l *loader) poolFile() string {
	text := l.values.String(poolsURIKey)
	switch uri, err := url.Parse(text); {
	case text == "":
	case err == nil && strings.EqualFold(uri.Scheme, "file") && uri.Path != "" && (uri.Host == "" || uri.Host == "localhost"):
		return uri.Path
	default:
		l.failf(poolsURIKey, "must look like file:///dir/pools.yaml; Nimbo reads pools from a file or the conf, and not from Artifactory")
	}
	return ""
}

// read passes over a file that cannot be opened or lacks the key, as Storm does. One that is malformed is an error, since
// the next source would silently give users other guarantees.
func (s poolSources) read() (_ options.Pools, notes []string, _ error) {
	for _, name := range []string{s.named, s.usual} {
		if name == "" || name == s.usual && name != s.named && !exists(name) {
			continue
		}
		data, err := textfile.Load(name, maxFileMiB)
		if err != nil {
			notes = append(notes, fmt.Sprintf("the users' pools are not taken from %s: %v", name, err))
			continue
		}
		file, err := parseYAML(name, data)
		switch v := file.values[s.key]; {
		case err != nil:
			return nil, notes, err
		case v == nil:
			notes = append(notes, fmt.Sprintf("the users' pools are not taken from %s, which has no %s", name, s.key))
		case !s.kind.accepts(v):
			return nil, notes, fmt.Errorf("%s: %s %s", file.origins[s.key], s.key, s.kind.entryComplaint(v))
		default:
			return poolsOf(file.values.Map(s.key)), notes, nil
		}
	}
	return poolsOf(s.conf.Map(s.key)), notes, nil
}

// poolsOf converts pools of either format that have been checked.
func poolsOf(users Map) options.Pools {
	pools := options.Pools{}
	for user, pool := range users {
		amounts, isMap := pool.(map[string]any)
		if !isMap {
			amounts = Map{options.PoolNodes: pool}
		}
		pools[user] = map[string]float64{}
		for name := range amounts {
			pools[user][name], _ = Map(amounts).Float(name)
		}
	}
	return pools
}
