package conf

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/options"
)

const resourceAware = minimal + "storm.scheduler: org.apache.storm.scheduler.resource.ResourceAwareScheduler\n"

func TestRacks(t *testing.T) {
	s, err := FromMap(Map{"storm.local.hostname": "h", racksName: Map{"*.east": "east", "gpu*.east": "gpus", "Odd.east": 7}})
	equal(t, "error", err, nil)
	for host, rack := range map[string]string{"a.east": "east", "gpu1.east": "gpus", "odd.east": "7", "a.west": ""} {
		equal(t, host, s.Options.Scheduling.Racks.Of(host), rack)
	}
}

func TestPoolsComeFromTheFirstSourceThatHasThem(t *testing.T) {
	pools := func(user string) string { return resourcePools.key + ": {" + user + ": {cpu: 1.5}}\r\n" }
	root := inTree(t, map[string]string{"storm.yaml": resourceAware + pools("conf"), resourcePools.file: pools("usual"), "my pools": "\ufeff" + pools("named")})
	t.Setenv("STORM_CONF_DIR", root)
	read := load(t, LoadNimbus, Source{Overrides: []string{poolsURIKey + "=file://" + root + "/my%20pools"}}).Options.Scheduling.ReadPools
	expect := func(user, note string) {
		t.Helper()
		got, notes, err := read()
		equal(t, "pools", []any{got, err}, []any{options.Pools{user: {"cpu": 1.5}}, nil})
		equal(t, "whether the notes say "+note, strings.Contains(strings.Join(notes, ""), note), true)
	}
	expect("named", "")
	equal(t, "error", os.WriteFile("my pools", []byte("other: 1"), 0o600), nil)
	expect("usual", "which has no "+resourcePools.key)
	equal(t, "errors", []error{os.Remove("my pools"), os.Remove(resourcePools.file)}, []error{nil, nil})
	expect("conf", "no such file")
}

func TestSchedulersRefuseWhatTheyCannotHonour(t *testing.T) {
	const isolation = minimal + "storm.scheduler: org.apache.storm.scheduler.IsolationScheduler\n"
	const multitenant = minimal + "storm.scheduler: org.apache.storm.scheduler.multitenant.MultitenantScheduler\n"
	root := inTree(t, map[string]string{"bad": "\n" + resourcePools.key + ":\n  ann: {cpu: 1}\n  bo: {memory: 4GB}\n"})
	for text, want := range map[string]string{
		isolation:                                                                        machinesKey + " is empty",
		isolation + machinesKey + ": {words: 0}":                                         `see its entry "words"`,
		multitenant + nodePools.key + ": {ann: 1.5}":                                     `numbers of nodes; see its entry "ann"`,
		resourceAware + resourcePools.key + ": {ann: {cpu: -1}}":                         `see its entry "ann"`,
		resourceAware + poolsURIKey + ": artifactory+http://a/b":                         "not from Artifactory",
		resourceAware + poolsURIKey + ": file://" + root + "/bad":                        filepath.Join(root, "bad") + ":2: " + resourcePools.key,
		resourceAware + priorityKey + ": " + stormPackage + strategies + "priority.Mine": "FIFOSchedulingPriorityStrategy",
	} {
		equal(t, "error", os.WriteFile("f", []byte(text), 0o600), nil)
		_, err := LoadNimbus(Source{File: "f"})
		fails(t, err, want)
	}

	// They have no effect under another scheduler.
	equal(t, "error", os.WriteFile("f", []byte(minimal+machinesKey+": 1\n"+resourcePools.key+": 1\n"+poolsURIKey+": a:b"), 0o600), nil)
	load(t, LoadNimbus, Source{File: "f"})
}
