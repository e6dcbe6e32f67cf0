package topology

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/test/heap"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func mapping(entries string) string { return `{"topology.blobstore.map":{` + entries + `}}` }

func localname(name string) string { return mapping(`"dict":{"localname":"` + name + `"}`) }

func depending(keys ...string) edit { return func(s *Submission) { s.Code.DependencyJars = keys } }

func submitter(user string) edit { return func(s *Submission) { s.User = user } }

func named(name string, counter int) edit {
	return func(s *Submission) {
		s.Name = name
		s.ID = fmt.Sprintf("%s-%d-1700000000", name, counter)
	}
}

func nested(levels int) string {
	return `{"deep":` + strings.Repeat("[", levels-1) + strings.Repeat("]", levels-1) + `}`
}

func xs(n int) string { return strings.Repeat("x", n) }

// series joins n texts, each made from a format and its index.
func series(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func rebalanceError(t *testing.T, d *Definition, o *rebalancing) error {
	t.Helper()
	_, _, err := d.Rebalance(clusterWith(t, ""), d.Base(time.Unix(1, 0), wire.TopologyStatus_ACTIVE), o)
	return err
}

// refuseAll submits each case, and also tries as a rebalance's overrides those that are only a conf.
func refuseAll(t *testing.T, cases ...submitCase) {
	t.Parallel()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			_, err := try(t, c.cluster, c.conf, c.edit)
			wantRefusal(t, err, c.want...)
			if c.cluster == "" && c.edit == nil {
				wantRefusal(t, rebalanceError(t, prepared(t, "", ""), overriding(c.conf)), c.want...)
			}
		})
	}
}

// STORM-3775.
func TestBlobOptionsThatHaltASupervisorAreRefused(t *testing.T) {
	refuseAll(t,
		submitCase{name: "quoted uncompress", conf: mapping(`"dict":{"uncompress":"false"}`), want: words(keyBlobs, `"dict"`, "uncompress")},
		submitCase{name: "quoted workerRestart", conf: mapping(`"dict":{"workerRestart":"true"}`), want: words(keyBlobs, `"dict"`, "workerRestart")},
		submitCase{name: "numeric uncompress", conf: mapping(`"dict":{"uncompress":0}`), want: words(`"dict"`, "uncompress")},
		submitCase{name: "null options", conf: mapping(`"dict":null`), want: words(keyBlobs, `"dict"`, "null")},
		submitCase{name: "options of another type", conf: mapping(`"dict":"x"`), want: words(keyBlobs, `"dict"`)},
		submitCase{name: "from the cluster", cluster: mapping(`"dict":null`), want: words(keyBlobs, `"dict"`)},
	)
}

func TestALocalnameThatIsNoStringIsRefused(t *testing.T) {
	refuseAll(t,
		submitCase{name: "number", conf: mapping(`"dict":{"localname":5}`), want: words(keyBlobs, `"dict"`, "localname")},
		submitCase{name: "null", conf: mapping(`"dict":{"localname":null}`), want: words(keyBlobs, `"dict"`, "localname")},
	)
}

func TestLinksThatAreNotTheTopologysOwnAreRefused(t *testing.T) {
	cases := []submitCase{
		{name: "twice", conf: mapping(`"a":{"localname":"x"},"b":{"localname":"./x"}`), want: words(`"a"`, `"b"`, "localname")},
		{name: "another's key", conf: mapping(`"a":{"localname":"b"},"b":{}`), want: words(`"a"`, `"b"`)},
		{name: "a dependency's key", conf: localname("dep-1.jar"), edit: depending("dep-1.jar"), want: words(`"dict"`, `"dep-1.jar"`)},
		{name: "inside an archive", conf: mapping(`"a":{"localname":"resources/a"},"b":{"localname":"resources/a/b"}`), want: words(`"a"`, `"b"`, "inside")},
		{name: "reserved key", conf: mapping(`"pids":{}`), want: words(`"pids"`, "localname")},
		{name: "long key", conf: mapping(`"` + xs(maxKeyBytes+1) + `":{"localname":"x"}`), want: words(keyBlobs, "limit")},
		{name: "reserved dependency", edit: depending("stormconf.ser"), want: words("dependency", `"stormconf.ser"`)},
		{name: "escaping dependency", edit: depending("../x"), want: words("dependency", `"../x"`)},
		{name: "long dependency", edit: depending(xs(maxKeyBytes + 1)), want: words("dependency", "limit")},
		{name: "dependency without symlinks", cluster: `{"storm.disable.symlinks":true}`, edit: depending("dep-1.jar"), want: words(`"dep-1.jar"`, "symlinks")},
	}
	for _, name := range []string{
		"", ".", "./", "..", "../other", "resources/../../other", "/", "/etc/passwd", "dir/file", "shared_by_topology/x",
		`a\u0000b`, `.\u007f.`, xs(maxFileName + 1), "resources/" + strings.Repeat("a/", maxPathBytes),
		"stormjar.jar", "stormconf.ser", "./stormcode.ser", "stormconf.ser.version", "stormjar.jar.7", "resources", "resources/",
		"artifacts", "heartbeats", "pids", "tmp", "storm-worker-script.sh",
	} {
		cases = append(cases, submitCase{name: fmt.Sprintf("%.30s", name), conf: localname(name), want: words(keyBlobs, `"dict"`, "localname")})
	}
	refuseAll(t, cases...)
}

func TestWhatCannotStartAProcessIsRefused(t *testing.T) {
	cases := []submitCase{
		{name: "null variable", conf: `{"topology.environment":{"A":null}}`, want: words(keyEnvironment, `"A"`, "null")},
		{name: "= in a name", conf: `{"topology.environment":{"A=B":""}}`, want: words(keyEnvironment, `"A=B"`)},
		{name: "NUL in a name", conf: `{"topology.environment":{"A\u0000":""}}`, want: words(keyEnvironment, "NUL")},
		{name: "NUL in a value", conf: `{"topology.environment":{"A":"\u0000"}}`, want: words(keyEnvironment, `"A"`, "NUL")},
		{name: "long variable", conf: `{"topology.environment":{"A":"` + xs(128<<10) + `"}}`, want: words(keyEnvironment, `"A"`, "limit")},
		{name: "long together", conf: `{"topology.environment":{` + series(21, `"A%d":"`+xs(100_000)+`"`) + `}}`, want: words(keyEnvironment, "together")},
		{name: "long in a list", conf: `{"topology.worker.childopts":["` + strings.Repeat("-x ", 50_000) + `"]}`, want: words("childopts", "limit")},
		{name: "long when expanded", conf: `{"topology.worker.childopts":"` + strings.Repeat("%WORKER-ID%", 4000) + `"}`, want: words("childopts", "limit")},
		{name: "many dependencies", edit: depending(strings.Split(series(3000, "dep-%d.jar"), ",")...), want: words("dependencies", "limit")},
		{
			name: "classpath's beginning", cluster: `{"storm.topology.classpath.beginning.enabled":true}`,
			conf: `{"topology.classpath.beginning":["\u0000"]}`, want: words("topology.classpath.beginning", "NUL"),
		},
	}
	for _, key := range []string{
		"topology.worker.childopts", "topology.worker.gc.childopts", "topology.worker.logwriter.childopts",
		"topology.classpath", "topology.logging.config",
	} {
		cases = append(cases,
			submitCase{name: "NUL in " + key, conf: `{"` + key + `":"a\u0000"}`, want: words(key, "NUL")},
			submitCase{name: "long " + key, conf: `{"` + key + `":"` + xs(128<<10) + `"}`, want: words(key, "limit")})
	}
	refuseAll(t, cases...)
}

func TestWhatASupervisorCannotReadIsRefused(t *testing.T) {
	refuseAll(t,
		submitCase{name: "logs.users", conf: `{"logs.users":5}`, want: words("logs.users")},
		submitCase{name: "logs.groups", conf: `{"logs.groups":{"a":"b"}}`, want: words("logs.groups")},
		submitCase{name: "depth", conf: nested(maxDepth + 1), want: words("400")},
		submitCase{name: "exponent", conf: `{"n":[1.00000000000000000e2147483648]}`, want: words("n: ", "exponent")},
		submitCase{name: "digits", conf: `{"n":` + strings.Repeat("9", maxNumberBytes+1) + `}`, want: words("n: ", "limit")},
		submitCase{name: "DEL in a key", conf: `{"logs.users\u007f":5}`, want: words("logs.users", "DEL")},
		submitCase{name: "DEL in an option", conf: mapping(`"dict":{"local\u007fname":".."}`), want: words(keyBlobs, "DEL")},
		submitCase{name: "version", edit: version("2.8.3\n"), want: words("storm_version")},
		submitCase{name: "memory", conf: `{"` + keyMaxHeap + `":1e10, "topology.component.resources.offheap.memory.mb":3e9}`, want: words(offHeap, "limit")},
	)
}

func TestNamesThatMakeNoDirectoryAreRefused(t *testing.T) {
	cases := []submitCase{
		{name: "name", edit: named(strings.Repeat("語", 27), 1), want: words("name", "limit")},
		{name: "id", edit: named(strings.Repeat("я", 40), 1000), want: words("name", "limit")},
		{name: "long user", conf: localname("x"), edit: submitter(xs(maxFileName + 1)), want: words(keyUser, "limit")},
	}
	for _, user := range []string{".", "..", "../..", "/root", "alice/", "bob/../alice", "a\x00"} {
		cases = append(cases, submitCase{name: user, edit: submitter(user), want: words(keyUser)})
	}
	wantRefusal(t, CheckName(strings.Repeat("語", 27)), "limit")
	refuseAll(t, cases...)
}

func TestWhatASupervisorHandlesStaysAccepted(t *testing.T) {
	t.Parallel()
	cases := []submitCase{
		{name: "options", conf: mapping(`"a":{},"b":{"uncompress":true,"workerRestart":false,"other":[1]},"c":{"uncompress":null,"workerRestart":null}`)},
		{name: "null maps", conf: `{"topology.blobstore.map":null,"topology.environment":null,"logs.users":null}`},
		{name: "swapped names", conf: mapping(`"a":{"localname":"b"},"b":{"localname":"a"}`)},
		{name: "reserved key, renamed", conf: mapping(`"tmp":{"localname":"x"}`)},
		{name: "longest key", conf: mapping(`"` + xs(maxKeyBytes) + `":{}`)},
		{name: "dependencies", conf: mapping(`"dep-1.jar":{}`), edit: depending("dep-1.jar", "dep-2.jar", "dep-2.jar", "tmp")},
		{name: "a thousand dependencies", edit: depending(strings.Split(series(1000, "dep-org.example-library-%d.0.0.jar"), ",")...)},
		{name: "log readers", conf: `{"logs.users":"ann","logs.groups":["a",1,null]}`},
		{name: "environment", conf: `{"topology.environment":{"A":"b=c\n","":"","B":"` + xs(100_000) + `"}}`},
		{name: "nulls in lists", conf: `{"topology.classpath":["a",null],"topology.worker.childopts":[null,"-Da=b c"]}`},
		{name: "many short options", conf: `{"topology.worker.childopts":"` + strings.Repeat("-Dab=c ", 20_000) + `"}`},
		{name: "a supervisor's own settings", conf: `{"storm.local.dir":"/x","storm.zookeeper.root":"/y","supervisor.slots.ports":"z"}`},
		{name: "numbers", conf: `{"a":1e99999999999,"b":1.7976931348623157E308,"c":99999999999999999999}`},
		{name: "depth", conf: nested(maxDepth)},
		{name: "longest name", edit: named(xs(maxNameBytes), 1_000_000)},
		{name: "longest encoded name", edit: named(strings.Repeat("я", 40), 999)},
		{name: "principal", conf: localname("x"), edit: submitter("storm/host.example@EXAMPLE.COM")},
		{name: "long subject", edit: submitter("CN=" + xs(300))},
	}
	for _, name := range []string{"./x", "x/", "..x", "a b:c*", "größe", "resources/model.bin", "stormjar.jar.old", xs(maxFileName)} {
		cases = append(cases, submitCase{name: fmt.Sprintf("%.30s", name), conf: localname(name)})
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { prepared(t, c.cluster, c.conf, c.edit) })
	}
}

func TestARunningTopologyKeepsItsFaults(t *testing.T) {
	t.Parallel()
	const blobs = `"dict":{"uncompress":"false"},"model":{"localname":"resources/model"}`
	good := prepared(t, "", "")
	good.Code.StormVersion = new("2.8.3\n")
	good.Code.ComponentToSharedMemory = map[string][]string{"sink": {"undeclared"}}
	old, err := New(good.ID, good.Conf.With(parse(t, mapping(blobs)), conf.Map{"logs.users": true, keyUser: ".."}), good.Code)
	if err != nil {
		t.Fatal(err)
	}
	for _, o := range []*rebalancing{
		{NumWorkers: new(int32(2))},
		requesting("sink", cpu, 50),
		overriding(`{"topology.debug":true}`),
		overriding(`{"logs.users":"ann"}`),
		overriding(mapping(blobs + `,"more":{}`)),
	} {
		rebalanced(t, "", old, o)
	}
	for want, text := range map[string]string{
		"logs.groups":   `{"logs.groups":true}`,
		"workerRestart": mapping(`"dict":{"uncompress":"false","workerRestart":"true"}`),
		"only a submit": mapping(blobs + `,"more":{"localname":"resources/more"}`),
	} {
		wantRefusal(t, rebalanceError(t, old, overriding(text)), want)
	}
}

func addBolts(n int, jsonConf string) edit {
	return func(s *Submission) {
		for i := range n {
			s.Code.Bolts[fmt.Sprint(i)] = bolt(1, jsonConf)
		}
	}
}

func resourcesMap(entries string) string { return `{"` + keyResources + `":{` + entries + `}}` }

func TestRefusalsNameTheirLimits(t *testing.T) {
	t.Parallel()
	submit := func(cluster, confJSON string, e edit) error {
		_, err := try(t, cluster, confJSON, e)
		return err
	}
	running := prepared(t, "", "")
	for _, c := range []struct {
		want limits.Name
		err  error
	}{
		{limitName, CheckName(xs(maxNameBytes + 1))},
		{limitConf, submit("", xs(maxConfBytes+1), nil)},
		{limitComponents, submit("", "", addBolts(maxComponents, ""))},
		{limitTasks, submit("", `{"topology.tasks":1}`, sinkHint(maxExecutors))},
		{limitTasks, rebalanceError(t, running, &rebalancing{NumExecutors: countMap{"sink": maxExecutors}})},
		{limitWorkers, rebalanceError(t, running, &rebalancing{NumWorkers: new(int32(maxWorkers + 1))})},
		{limitConsumers, submit("", consumers(maxConsumers+1, 1), nil)},
		{limitResources, submit("", resourcesMap(series(maxResources+1, `"r%d":1`)), nil)},
		{limitResources, submit("", resourcesMap(`"`+xs(1<<20)+`":1`), addBolts(maxResourceNameBytes>>20, ""))},
		{limitQuota, submit(`{"nimbus.executors.perTopology":2}`, "", nil)},
		{limitFileName, submit("", localname(xs(maxFileName+1)), nil)},
		{limitJSON, submit("", `{"n":1`+strings.Repeat("0", maxNumberBytes)+`}`, nil)},
		{limitCommand, submit("", `{"topology.classpath":"`+xs(maxArgumentBytes)+`"}`, nil)},
		{limitMemory, submit("", "", sharing(map[string]*wire.SharedMemory{"r": {OnHeap: new(3e9)}}))},
	} {
		wantRefusal(t, c.err)
		if got, _ := limits.Of(c.err); got != c.want {
			t.Errorf("%q is at the limit %q, want %q", c.err, got, c.want)
		}
	}
}

// Each shape multiplies two parts of its input, if anything can. The test is not parallel, since it counts all allocation.
func TestValidationAllocatesInProportionToItsInput(t *testing.T) {
	for name, shape := range map[string]func(n int) edit{
		"components and conf": func(n int) edit {
			return func(s *Submission) {
				s.ConfJSON = `{` + series(n, `"key%d":1.0`) + `}`
				addBolts(n, `{"topology.component.cpu.pcore.percent":1}`)(s)
			}
		},
		"blobs and dependencies": func(n int) edit {
			return func(s *Submission) {
				s.ConfJSON = mapping(series(n, `"k%d":{"localname":"resources/same"}`))
				s.Code.DependencyJars = strings.Split(series(n, "dep-%d"), ",")
			}
		},
		"a long id and its faults": func(n int) edit {
			return func(s *Submission) {
				b := bolt(1, "")
				for i := range n {
					b.Common.Inputs[&wire.GlobalStreamId{ComponentId: fmt.Sprint(i)}] = shuffle
				}
				s.Code.Bolts[xs(10*n)] = b
				s.Code.ComponentToSharedMemory = map[string][]string{xs(10 * n): make([]string, n)}
			}
		},
		"a long key and its faults": func(n int) edit {
			return func(s *Submission) {
				s.ConfJSON = `{"topology.environment":{` + series(n, `"%d":null`) + `},"` + xs(10*n) + `":{` + series(n, `"%d\u007f":1`) + `}}`
			}
		},
	} {
		allocated := func(n int) int64 {
			cluster, s := clusterWith(t, ""), submission("")
			shape(n)(&s)
			return heap.Allocated(func() { _, _ = Prepare(cluster, s) }) // a refusal has to be as cheap
		}
		if small, large := allocated(250), allocated(2000); large > 16*small {
			t.Errorf("%s: 8 times the input takes %d bytes instead of %d", name, large, small)
		}
	}
}
