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
	confCase{cluster: good, edit: version("1.2.0"), conf: `{"worker.metrics":{"a":"A"}}`, want: `{"worker.metrics":null}`}.run(t)
	confCase{cluster: good, edit: version("2.8.0"), want: `{"ours":true,"worker.metrics":{"b":"B"}}`, absent: words("a")}.run(t)

	for entry, want := range map[string]string{"conf": defaultsFile, "bad": defaultsFile, "bad/cut.jar": "cut.jar", "absent/*": "absent"} {
		_, err := try(t, cluster(entry), "", version("1.2.4"))
		wantRefusal(t, err, keyClasspaths, want)
	}
}
