package topology

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
)

// A stock supervisor trusts what Nimbus has accepted, and exits on any exception while it launches a worker or lets go
// of one. Its settings for paths, ports and ZooKeeper are its own, whatever a topology's conf says. These rules cover
// what it does take from a topology, beyond the types that conf.Map.Validate checks. docs/compatibility.md lists them.
var supervisorRules = []rule{
	(*inspection).json,        // it parses the whole conf, for each launch and each worker's heartbeat
	(*inspection).id,          // it names a directory after the id
	(*inspection).owner,       // and one after the owner
	(*inspection).version,     // it parses the Storm version, to choose a classpath
	(*inspection).logReaders,  // it copies them into a file for the log viewer
	(*inspection).blobOptions, // it casts them
	(*inspection).blobKeys,    // it names files in its cache after them
	(*inspection).links,       // it deletes whatever has a link's name, and then makes the link
	(*inspection).command,     // it cannot start a process with a NUL, a null, or more than Linux takes
	(*inspection).memory,      // it hands a cgroup the worker's memory as a 32-bit number
}

// rebalanceRules apply as well where a supervisor may already run the topology.
var rebalanceRules = []rule{
	(*inspection).lateLinks, // it fetches no further blob, and would link this one to itself
}

const (
	maxFileName = 255
	// maxKeyBytes leaves room for the longest name in the cache, "_tmp_" + key + ".current".
	maxKeyBytes = maxFileName - 13

	maxDepth       = 400  // of Storm's JSON parser
	maxNumberBytes = 1000 // Java takes quadratic time: seconds for 500,000 digits

	// Linux takes 128 KiB for one argument or variable and, by default, 2 MiB for all. The rest is for the supervisor's own.
	maxArgumentBytes = 124 << 10
	maxCommandBytes  = 2<<20 - 128<<10

	maxMemoryMB = 2e9

	limitFileName limits.Name = "file_name"
	limitJSON     limits.Name = "topology_conf_json"
	limitCommand  limits.Name = "worker_command"
	limitMemory   limits.Name = "topology_request"
)

// A rule reports each fault that it finds, in words that stay the same as long as the fault does.
type rule func(*inspection)

// An inspection is the application of rules to one topology.
type inspection struct {
	*Definition
	cluster conf.Map
	blobs   conf.Map // topology.blobstore.map
	report  func(error)
}

func (d *Definition) inspect(cluster conf.Map, rules []rule, report func(error)) {
	in := &inspection{Definition: d, cluster: cluster, blobs: d.Conf.Map(keyBlobs), report: report}
	for _, apply := range rules {
		apply(in)
	}
}

func (in *inspection) refuse(format string, args ...any) { in.report(fmt.Errorf(format, args...)) }

// del is a character that Storm's JSON parser drops, so that a supervisor would read another text than was checked.
const del = "\x7f"

// hugeExponent matches what a BigDecimal may not hold. Storm makes one of a number of more than 18 characters.
var hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9][0-9]{9}`)

func (in *inspection) json() {
	for key, value := range in.Conf {
		in.jsonEntry(key, key, value, 2)
	}
}

// jsonEntry checks a value at some depth below the conf's key. It has a name unless it is in a list.
func (in *inspection) jsonEntry(key, name string, value any, depth int) {
	if strings.Contains(name, del) {
		in.refuse("%.100s: the name %.100q has a DEL character, which Storm drops", key, name)
	}
	list, isList := value.([]any)
	entries, isMap := value.(map[string]any)
	if (isList || isMap) && depth > maxDepth {
		in.report(limitJSON.Errorf("%.100s: it is nested beyond the limit of %d levels", key, maxDepth))
		return
	}
	if n, _ := value.(json.Number); len(n) > maxNumberBytes || len(n) > 18 && hugeExponent.MatchString(string(n)) {
		in.report(limitJSON.Errorf("%.100s: the number %.40s is over the limit of %d characters, or of 9 digits in its exponent", key, n, maxNumberBytes))
	}
	for _, item := range list {
		in.jsonEntry(key, "", item, depth+1)
	}
	for name, item := range entries {
		in.jsonEntry(key, name, item, depth+1)
	}
}

func (in *inspection) id() {
	if err := checkDirectoryName(in.ID); err != nil {
		in.report(err)
	}
}

// checkDirectoryName requires a topology's id to fit a file name, in the encoding that supervisors give it.
func checkDirectoryName(id string) error {
	if n := len(url.QueryEscape(id)); n > maxFileName {
		return limitName.Errorf("the topology name is too long: a supervisor's directory for the id %q takes %d bytes, "+
			"three for each that is not ASCII; the limit is %d", id, n, maxFileName)
	}
	return nil
}

func (in *inspection) owner() {
	owner := in.Owner()
	if owner == "" {
		return
	}
	// A slash, as in a Kerberos principal, only makes a deeper directory.
	if !filepath.IsLocal(owner) || path.Clean(owner) != owner || owner == "." || strings.Contains(owner, "\x00") {
		in.refuse("%s: supervisors cannot name a directory of its own after the user %.100q", keyUser, owner)
	}
	tooLong := func(name string) bool { return len(name) > maxFileName }
	if len(in.Needs()) > 0 && slices.ContainsFunc(strings.Split(owner, "/"), tooLong) {
		in.report(limitFileName.Errorf("%s: supervisors keep blobs under the name of the user %.40q...; the limit is %d bytes", keyUser, owner, maxFileName))
	}
}

func (in *inspection) version() {
	if version := in.Code.GetStormVersion(); strings.ContainsAny(version, "\n\r\u0085\u2028\u2029") {
		in.refuse("storm_version %.40q has a line break", version)
	}
}

func (in *inspection) logReaders() {
	for _, key := range []string{"logs.users", "logs.groups"} {
		switch in.Conf[key].(type) {
		case bool, json.Number, map[string]any:
			in.refuse("%s must be a string or a list of strings, not %s", key, shown(in.Conf[key]))
		}
	}
}

func (in *inspection) memory() {
	total := 0.0
	for _, c := range in.components {
		total += float64(c.Tasks) * (c.Request[onHeap] + c.Request[offHeap])
	}
	for _, name := range sortedKeys(in.Code.SharedMemory) {
		m := orZero(in.Code.SharedMemory[name])
		total += m.GetOnHeap() + m.GetOffHeapWorker()
	}
	if total > maxMemoryMB { // one worker may come to run them all
		in.report(limitMemory.Errorf("the topology's tasks request %v MB of %s and %s together; the limit is %.0f", total, onHeap, offHeap, maxMemoryMB))
	}
}

// shown renders the start of a conf's value for a message.
func shown(value any) string {
	text, _ := json.Marshal(value) // a conf holds only what JSON can
	return fmt.Sprintf("%.100s", text)
}
