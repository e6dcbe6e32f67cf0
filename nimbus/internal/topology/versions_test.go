package topology

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestChooseVersion(t *testing.T) {
	installed := words("1.0.6", "1.2.4", "2.2.1", "2.8.0", "2.10.0")
	for wanted, want := range map[string]string{
		"1.0.0": "1.0.6", "1.1.3": "1.2.4", "1.9": "1.2.4", "2.0.0": "2.2.1", "2_2-x": "2.2.1",
		"2.3.0": wire.StormVersion, "2.8.0": wire.StormVersion, "2.9.0": "2.10.0", "2.11.0": "2.10.0",
		"0.10.0": "", "3.0.0": "", "2": "", "": "", "2.99999999999": "",
	} {
		if got, err := chooseVersion(wanted, installed); got != want || (err != nil) != (want == "") {
			t.Errorf("chooseVersion(%q) = %q, %v; want %q", wanted, got, err, want)
		}
	}
}

func TestAnotherVersionsFilesAreTheBase(t *testing.T) {
	jar := func(defaults string) *fstest.MapFile {
		var b bytes.Buffer
		w := zip.NewWriter(&b)
		if err := w.AddFS(fstest.MapFS{defaultsFile: {Data: []byte(defaults)}}); err != nil {
			t.Fatal(err)
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
		return &fstest.MapFile{Data: b.Bytes()}
	}
	const secrets = "storm.zookeeper.auth.payload: u:p\nui.https.key.password: p\n"
	dir := t.TempDir()
	if err := os.CopyFS(dir, fstest.MapFS{
		"lib/a.jar":         jar("a: 10_000\nb: defaults\n"),
		"lib/b.jar":         jar("a: shadowed\n"),
		"lib/README":        {},
		"conf/storm.yaml":   {Data: []byte("b: old\nb: settings\nc: [yes, \"no\", 768.0]\n" + secrets)},
		"bad/defaults.yaml": {Data: []byte("a: [\n")},
		"bad/cut.jar":       {Data: []byte("PK")},
	}); err != nil {
		t.Fatal(err)
	}
	cluster := func(entries ...string) string {
		for i := range entries {
			entries[i] = filepath.Join(dir, entries[i])
		}
		classpath := strings.Join(entries, string(filepath.ListSeparator))
		return string(conf.Map{"ours": true, keyWorkerMetrics: map[string]any{"b": "B"}, keyClasspaths: map[string]any{"1.2.4": classpath}}.JSON())
	}
	good := cluster("absent", "lib/README", "lib/*", "conf")
	confCase{
		cluster: good, edit: version("1.2.0"), absent: words("ours", "storm.zookeeper.auth.payload", "ui.https.key.password"),
		want: `{"a":10000,"b":"settings","c":[true,"no",768.0],"topology.workers":1,"topology.message.timeout.secs":30}`,
	}.run(t)
	confCase{cluster: good, edit: version("1.2.0"), conf: `{"worker.metrics":{"a":"A"}}`, absent: words("worker.metrics")}.run(t)
	confCase{cluster: good, edit: version("2.8.0"), want: `{"ours":true,"worker.metrics":{"b":"B"}}`, absent: words("a")}.run(t)

	for entry, want := range map[string]string{"bad": defaultsFile, "bad/cut.jar": "cut.jar"} {
		_, err := try(t, cluster(entry), "", version("1.2.4"))
		wantRefusal(t, err, keyClasspaths, want)
	}

	// Supervisors may have files that Nimbo's host lacks.
	confCase{cluster: cluster("absent/*"), edit: version("1.2.4"), want: `{"topology.workers":1}`, absent: words("ours")}.run(t)
	absent, broken := AbsentStorms(parse(t, cluster("absent/*")))
	if len(absent) != 1 || !strings.Contains(absent[0], filepath.Join(dir, "absent")) || broken != nil {
		t.Errorf("a missing directory gave %q and %v", absent, broken)
	}
}

func TestAnyVersionThatASupervisorRunsIsAccepted(t *testing.T) {
	const cluster = `{"set": 1, "default": "a class of 2.x", "worker.metrics": {"a": "A"}}`
	on := func(wanted *string, supervisors ...string) edit {
		return func(s *Submission) {
			s.Code.StormVersion = wanted
			s.Storms = Storms{Supervisors: supervisors, Given: words("set")}
		}
	}
	for _, e := range []edit{on(new("1.2.2"), "2.8.3", "1.2.4"), on(new("7.0.1"), "7.1.0-SNAPSHOT", "?"), on(nil, "1.0.6")} {
		confCase{
			cluster: cluster, edit: e, absent: words("default", "worker.metrics"),
			want: `{"set":1,"topology.workers":1,"topology.component.resources.onheap.memory.mb":128.0}`,
		}.run(t)
	}
	for _, e := range []edit{on(new("2.1.0"), "2.1.0"), on(nil, "1.2.4", "2.8.3"), on(nil)} {
		confCase{cluster: cluster, edit: e, want: `{"default":"a class of 2.x"}`}.run(t)
	}
	_, err := try(t, cluster, "", on(new("1.2.4"), "2.8.3"))
	wantRefusal(t, err, "no supervisor runs that")
}
