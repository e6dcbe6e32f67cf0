package conf

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// minimal names the host, so that no test asks a name server.
const minimal = "nimbo.store.url: s3://bucket\nstorm.local.hostname: localhost\n"

// inTree runs the test in a directory of the given files, with home/ as the home.
func inTree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		name = filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(root)
	t.Setenv("HOME", filepath.Join(root, "home"))
	t.Setenv("STORM_HOME", "")
	t.Setenv("STORM_CONF_DIR", "")
	return root
}

func load(t *testing.T, from func(Source) (*Settings, error), src Source) *Settings {
	t.Helper()
	s, err := from(src)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestExampleAndDefaults(t *testing.T) {
	example, err := os.ReadFile("storm.yaml")
	equal(t, "error", err, nil)
	root := inTree(t, map[string]string{"example.yaml": string(example)})
	got := load(t, LoadNimbus, Source{File: "example.yaml"})

	want := &Settings{
		Storm: got.Storm, Private: got.Storm, Host: "127.0.0.1", Port: 6627, BindAddress: "127.0.0.1", Seeds: []string{"127.0.0.1"},
		LocalDir: filepath.Join(root, "storm-local"), BlobsDir: filepath.Join(root, "storm-local/blobs/nimbo"),
		MaxFrame: 1 << 20, SocketTimeout: 10 * time.Minute, HTTPAddress: "127.0.0.1:6680", Dashboard: true, MirrorMaxBytes: 10 << 30,
		BlobSessionExpiry: 10 * time.Minute, FileSessionExpiry: 10 * time.Minute,
		SyncInterval: 2 * time.Minute, MonitorInterval: 10 * time.Second,
		InboxSweepInterval: 10 * time.Minute, InboxExpiry: time.Hour, BlobDeletionDelay: 5 * time.Minute,
	}
	want.ZooKeeper.Servers, want.ZooKeeper.Root = []string{"127.0.0.1:2181"}, "/storm"
	want.ZooKeeper.SessionTimeout, want.ZooKeeper.ConnectionTimeout = 20*time.Second, 15*time.Second
	want.Store.URL, want.Store.Endpoint = "s3://storm/cluster-1", "http://127.0.0.1:9000"
	want.Store.Retention, want.Store.Replication = 24*time.Hour, 3
	want.Options.S3Addressing = "auto"
	want.Options.Scheduling.Scheduler = "DefaultScheduler"
	want.Options.Given = got.Options.Given
	want.Options.Releases.Keep = 5
	want.Options.Releases.Retention = 7 * 24 * time.Hour
	equal(t, "settings", got, want)

	stored := string(got.Storm.JSON())
	equal(t, "keeps a float", strings.Contains(stored, `"topology.worker.max.heap.size.mb":768.0`), true)
	equal(t, "holds nimbo.*", strings.Contains(stored, "nimbo."), false)
}

func TestPrecedence(t *testing.T) {
	root := inTree(t, map[string]string{
		"storm/conf/storm.yaml":       minimal + "a: install",
		"etc/storm.yaml":              minimal + "a: etc\nb: etc\nc: etc\nui.port:",
		"etc/storm-cluster-auth.yaml": "c: auth",
		"etc/other.yaml":              minimal + "a: other in etc",
		"other.yaml":                  minimal + "a: other here",
	})
	check := func(from func(Source) (*Settings, error), file, dir string, want ...string) *Settings {
		t.Helper()
		s := load(t, from, Source{File: file, Overrides: []string{"b=flag", "c=flag"}})
		equal(t, "a, b, c", []string{s.Storm.String("a"), s.Storm.String("b"), s.Storm.String("c")}, want)
		equal(t, "Dir", strings.TrimPrefix(s.Dir(), root), dir)
		return s
	}
	check(LoadClient, "", "", "", "flag", "flag")
	check(LoadNimbus, "other.yaml", "", "other here", "flag", "flag")
	s := check(LoadNimbus, "etc/storm.yaml", "", "etc", "flag", "flag")
	fails(t, errors.New(strings.Join(s.Warnings, "")), "storm-cluster-auth.yaml is not read")

	t.Setenv("STORM_HOME", filepath.Join(root, "storm"))
	s = check(LoadNimbus, "", "/storm/conf", "install", "flag", "flag")
	equal(t, "LocalDir", s.LocalDir, filepath.Join(root, "storm/storm-local"))

	t.Setenv("STORM_CONF_DIR", "etc")
	s = check(LoadNimbus, "", "/etc", "etc", "flag", "auth")
	equal(t, "null over a default", s.Storm["ui.port"], nil)
	check(LoadNimbus, "other.yaml", "/etc", "other in etc", "flag", "auth")
	check(LoadClient, "", "/etc", "etc", "flag", "flag")

	home := filepath.Join(root, "home/.storm")
	equal(t, "error", errors.Join(os.MkdirAll(home, 0o700), os.WriteFile(filepath.Join(home, mainFile), []byte("a: home"), 0o600)), nil)
	check(LoadClient, "", "/home/.storm", "home", "flag", "flag")
	check(LoadNimbus, "", "/etc", "etc", "flag", "auth")
}

func TestMissingSources(t *testing.T) {
	inTree(t, map[string]string{"empty.yaml": "# nothing"})
	for file, want := range map[string]string{
		"": "nimbo.store.url is not set", "gone.yaml": "gone.yaml: no such file", "empty.yaml": "holds no settings", ".": "is a directory",
	} {
		_, err := LoadNimbus(Source{File: file})
		fails(t, err, want)
	}
	t.Setenv("STORM_CONF_DIR", "gone")
	_, err := LoadNimbus(Source{})
	fails(t, err, "STORM_CONF_DIR is gone")
}

func TestEveryProblemIsReportedWithItsPlace(t *testing.T) {
	inTree(t, map[string]string{"f": minimal + "nimbus.thrift.port: x\nnimbo.s3.endpiont: x\nnimbus.authorizer: Mine\nk: .nan"})
	_, err := LoadNimbus(Source{File: "f", Overrides: []string{"nimbus.code.sync.freq.secs=0"}})
	want := []string{
		`f:3: nimbus.thrift.port must be a positive 32-bit integer, not "x"`,
		"f:4: nimbo.s3.endpiont is not a setting; did you mean nimbo.s3.endpoint?",
		`f:5: nimbus.authorizer is "Mine", which is not supported`,
		"f:6: k: ",
		"-c: nimbus.code.sync.freq.secs must be from 1 to",
	}
	fails(t, err, want...)
	equal(t, "lines", strings.Count(err.Error(), "\n")+1, len(want))
}

func TestRefusals(t *testing.T) {
	inTree(t, nil)
	for pair, want := range map[string]string{
		"storm.cluster.mode=local":          "nimbo dev",
		"nimbus.thrift.port=70000":          "must be a port",
		"nimbus.seeds=[]":                   "at least one Nimbus",
		"nimbus.monitor.freq.secs=x":        "positive 32-bit integer",
		"nimbus.store.url=s3://b":           "did you mean nimbo.store.url?",
		"nimbo={store:{url:x}}":             "write each key in full",
		"nimbo.store.url=":                  "must look like",
		"nimbo.store.url=s3:///prefix":      "must look like",
		"nimbo.store.url=file://relative/x": "must look like",
		"nimbo.s3.endpoint=minio:9000":      "must look like https://host",
		"nimbo.bind.address=127.0.0.1:1":    "without a port",
		"nimbo.log.format=xml":              "must be text or json",
		"nimbo.log.level=loud":              "must be debug, info, warn or error",
		"nimbo.dashboard.enabled=maybe":     "true or false",
		"nimbo.http.address=localhost":      "must look like 127.0.0.1:6680",
		"nimbo.mirror.max.size.mb=10GB":     `not "10GB"`,

		"nimbo.s3.secret.key=hunter2":              "AWS_SECRET_ACCESS_KEY",
		"nimbo.store.url=s3://id:hunter2/x@b/p":    "AWS_SECRET_ACCESS_KEY",
		"nimbo.s3.endpoint=http://id:hunter2@host": "AWS_SECRET_ACCESS_KEY",
		"nimbo.store.url=s3://b?secret=hunter2":    "must look like",
		"storm.zookeeper.auth.payload=[hunter2]":   "must be a string",

		"storm.thrift.transport=a.Sasl":                     "Java plug-ins",
		"nimbus.thrift.tls.transport=a.Tls":                 "Java plug-ins",
		"nimbus.impersonation.authorizer=a.B":               "Java plug-ins",
		"storm.zookeeper.auth.scheme=sasl":                  "can only be digest",
		"nimbo.s3.kms.key.id=k":                             "to be sse-kms",
		"nimbo.acess.log=f":                                 "did you mean nimbo.access.log?",
		"nimbo.access.logs=f":                               "did you mean nimbo.access.log?",
		"nimbus.credential.renewers.classes=[a.B]":          "Java plug-ins",
		"storm.oci.allowed.images=[a]":                      "OCI",
		"storm.scheduler=scheduler.EvenScheduler":           "Java plug-ins",
		"storm.network.topography.plugin=com.example.Racks": "map hosts to racks in nimbo.racks",
		"nimbo.racks=[a]":                                   "must be a map of hosts",
		"nimbo.racks={a:r,b:[r]}":                           `see its entry "b"`,
		`nimbo.racks={"a[":"r"}`:                            "malformed pattern",
		"nimbo.racks={a:r,A:s}":                             "in two racks",
		"storm.cluster.state.store=org.apache.storm.cluster.PaceMakerStateStorageFactory": "Pacemaker",
		"client.blobstore.class=org.apache.storm.hdfs.blobstore.HdfsClientBlobStore":      "nimbo.store.url",
	} {
		_, err := LoadNimbus(Source{Overrides: []string{"nimbo.store.url=file:///d", "storm.local.hostname=h", pair}})
		key, _, _ := strings.Cut(pair, "=")
		fails(t, err, "-c: "+key+" ", want)
		if err != nil && (strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "\n")) {
			t.Errorf("%s: want one line without the secret, got %v", pair, err)
		}
	}
}

func TestClientRefusesOnlyWhatItCannotHonour(t *testing.T) {
	inTree(t, nil)
	s := load(t, LoadClient, Source{Overrides: []string{
		"nimbus.authorizer=a.B", "storm.scheduler=a.B", "nimbus.code.sync.freq.secs=0", "nimbus.monitor.freq.secs=x",
		"storm.thrift.transport=a.Sasl", "nimbus.thrift.transport=" + stormPackage + tlsTransport,
	}})
	equal(t, "host and warnings", append(s.Warnings, s.Host), []string{""})
	_, err := LoadClient(Source{Overrides: []string{"storm.thrift.transport=a.Sasl"}})
	fails(t, err, "storm.thrift.transport")
}

func TestFromMap(t *testing.T) {
	s, err := FromMap(Map{
		"storm.local.hostname": "Node-1", "nimbus.thrift.port": 7000, "nimbus.monitor.freq.secs": nil,
		"storm.zookeeper.servers": []string{"::1", "[::2]", "zk"}, "storm.zookeeper.root": "/", "blobstore.dir": "/b/",
		"nimbo.http.address": "", "nimbo.store.retention.secs": 0, "storm.scheduler": stormPackage + "scheduler.EvenScheduler",
		"supervisor.worker.version.classpath.map": Map{"1.2.3": "/old"},
		"nimbus.thrift.threads":                   8, "nimbus.childopts": "-Xmx1g", reportersKey: []string{"a.Csv"},
	})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "text", []string{s.Host, s.ZooKeeper.Root, s.BlobsDir, s.HTTPAddress}, []string{"Node-1", "", "/b/blobs/nimbo", ""})
	equal(t, "Port", s.Port, 7000)
	equal(t, "durations", []time.Duration{s.MonitorInterval, s.Store.Retention}, []time.Duration{10 * time.Second, 0})
	equal(t, "Servers", s.ZooKeeper.Servers, []string{"[::1]:2181", "[::2]:2181", "zk:2181"})
	equal(t, "Ignored", s.Ignored, []string{"nimbus.thrift.threads"})
	equal(t, "warnings", len(s.Warnings), 2)
	fails(t, errors.New(strings.Join(s.Warnings, "\n")), `["a.Csv"], which is skipped`, `"Node-1", which is not among nimbus.seeds`)
}

type fakeDNS map[string][]string

func (d fakeDNS) LookupHost(_ context.Context, host string) ([]string, error) { return d[host], nil }

func (d fakeDNS) LookupAddr(ctx context.Context, addr string) ([]string, error) {
	if d[addr] == nil {
		<-ctx.Done()
	}
	return d[addr], ctx.Err()
}

func TestCanonicalName(t *testing.T) {
	dns := fakeDNS{"node": {"2001:db8::1", "192.0.2.1"}, "192.0.2.1": {"node.example."}, "slow": {"192.0.2.2"}}
	for host, want := range map[string]string{"node": "node.example", "unknown": "unknown", "slow": "slow"} {
		equal(t, host, canonicalName(dns, host), want)
	}
}

func TestManualNamesEveryKey(t *testing.T) {
	manual, err := os.ReadFile("../docs/configuration.md")
	equal(t, "error", err, nil)
	keys := append([]string(nil), ignored...)
	for key := range nimboKeys {
		keys = append(keys, key)
	}
	for _, row := range limits {
		keys = append(keys, row.key)
	}
	for _, key := range keys {
		equal(t, key+" is documented", strings.Contains(string(manual), "`"+key), true)
	}
}

func TestATopologysKeysAreOnlyForAClientsCommandLine(t *testing.T) {
	inTree(t, map[string]string{"f": "nimbo.replace: true\n"})
	given := Source{Overrides: []string{"nimbo.replace=true", "nimbo.deploy.wait.secs=5", "nimbo.deploy.probation.secs=0"}}
	if _, err := LoadClient(given); err != nil {
		t.Error(err)
	}
	_, err := LoadNimbus(given)
	fails(t, err, "-c: nimbo.replace is a topology's setting")
	_, err = LoadClient(Source{File: "f"})
	fails(t, err, "f:1: nimbo.replace is a topology's setting")
	_, err = LoadClient(Source{Overrides: []string{"nimbo.replase=true"}})
	fails(t, err, "did you mean nimbo.replace?")
}
