package storm

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// move is a cluster whose Java Nimbus and Nimbo take turns on one host, port and directory.
type move struct {
	*site
	java          *testbed.Daemon
	nimbo         *testbed.Nimbo
	blobsDir      string
	other, latest *testbed.Topology
	// deployed is the id with which latest has replaced an earlier version.
	deployed string
}

// TestMoveToNimboAndBack is not parallel, because its JVMs take a small machine whole.
func TestMoveToNimboAndBack(t *testing.T) {
	testbed.Long(t)
	m := &move{site: newSite(t, testbed.Storm(t), "127.0.0.1")}
	m.other, m.latest = m.storm.NewTopology(t, "other"), m.storm.NewTopology(t, "latest")
	m.other.Workers, m.latest.Workers = 1, 1
	m.settings["supervisor.slots.ports"] = freePorts(t, 5)
	// Storm's default retries outlast the gap between the Nimbuses, which a supervisor before 2.7 needs (STORM-4085).
	maps.DeleteFunc(m.settings, func(key string, _ any) bool { return strings.HasPrefix(key, "storm.nimbus.retry.") })

	m.beginUnderJava()
	untouched := m.undisturbed()
	m.takeOver()
	untouched()
	m.workUnderNimbo()
	untouched()
	m.giveBack()
	untouched()
}

// metas returns the version and ACL of each blob.
func (m *move) metas() map[string]*wire.ReadableBlobMeta {
	metas := map[string]*wire.ReadableBlobMeta{}
	for _, key := range m.Keys() {
		metas[key] = m.Meta(key)
	}
	return metas
}

func (m *move) awaitAcksOf(topology *testbed.Topology, notIn []int) {
	m.t.Helper()
	m.await(topology.Name+" to ack in a new worker", func() bool {
		tasks := topology.Tasks("words")
		return len(tasks) > 0 && tasks[0].Acked > 0 && !slices.Contains(notIn, tasks[0].Pid)
	})
}

// dialJava waits for an answer about the leader, since a Java Nimbus takes some calls before it is one.
func (m *move) dialJava() {
	m.Client = drive.Dial(m.t, m.java.Addr)
	m.await("the Java Nimbus to lead", func() bool { return m.java.Logged("Accepting leadership") && m.Leads() })
}

func (m *move) beginUnderJava() {
	m.java = m.storm.Nimbus(m.t, m.on("127.0.0.1"))
	m.blobsDir = filepath.Join(m.java.Dir, "blobs")
	m.nimbo = m.cluster.Nimbo(m.on("127.0.0.1"), map[string]any{"storm.local.dir": m.java.Dir})
	m.nimbo.Env = append(m.nimbo.Env, m.storm.LauncherEnv()...)
	m.dialJava()
	m.startSupervisors("127.0.0.3")
	m.run(m.other.JarArgs()...)
	m.submit()
	m.run("blobstore", "create", "private", "-f", writeFile(m.t, "private", drive.Noise(9<<20)), "-a", "u:alice:rwa,o::r-a", "-r", "2")
	m.Put("obsolete", []byte("to be deleted under Nimbo"))
	m.awaitAcksOf(m.other, nil)
}

func (m *move) takeOver() {
	drive.Mentions(m.t, m.nimbo.Run("nimbus --check").Stdout, "a Java Nimbus is running", "no problem")
	m.nimbo.Launch()
	m.await("Nimbo to wait", func() bool { return strings.Contains(m.nimbo.Log(), "stop every Java Nimbus") })
	drive.Mentions(m.t, m.nimbo.Try("blobstore export --to-dir", m.t.TempDir()).Stderr, "a Java Nimbus is running")
	drive.Mentions(m.t, m.nimbo.Run("blobstore import --from-nimbus", m.java.Addr).Stderr, "Imported 9 blobs", "stop every Java Nimbus")

	m.run("blobstore", "update", dictionary, "-f", writeFile(m.t, "second", []byte("second edition")))
	m.awaitBlob("second edition")
	metas := m.metas()
	m.java.Kill()
	drive.Equal(m.t, "Nimbo's exit status after a change that it has not imported", m.nimbo.Wait(), 1)
	drive.Mentions(m.t, m.nimbo.Log(), "it has changed them", "nimbo blobstore import --from-dir")

	drive.Mentions(m.t, m.nimbo.Run("blobstore import --from-dir", m.blobsDir).Stderr, "Imported 1 blob ", "8 unchanged", "can be started")
	m.nimbo.Start()
	m.Client = drive.DialLeader(m.t, m.nimbo.Addr)
	drive.Equal(m.t, "versions and ACLs under Nimbo", m.metas(), metas)
	drive.SameBytes(m.t, "an imported blob", m.Get("private"), drive.Noise(9<<20))
}

func (m *move) workUnderNimbo() {
	before := m.other.Pids()
	m.nimbo.Run("rebalance other -w 1 -e sink=4")
	m.run(m.latest.JarArgs()...)
	m.updateBlob("third edition")
	drive.Must(m.t, m.DeleteBlob(m.t.Context(), "obsolete"))
	m.awaitAcksOf(m.other, before)
	m.awaitAcksOf(m.latest, nil)

	// The deploy runs while the timeouts pass.
	replacedID, replaced := m.idOf("latest"), m.latest.Pids()
	var output strings.Builder
	deploy := m.nimbo.Command("deploy --probation 0", m.latest.JarArgs()[1:]...)
	deploy.Stdout, deploy.Stderr = &output, &output
	drive.Must(m.t, deploy.Start())
	m.outliveTimeouts()
	if err := deploy.Wait(); err != nil {
		m.t.Fatalf("nimbo deploy: %v\n%s", err, &output)
	}
	m.await("the new version to have every task", func() bool {
		return !slices.ContainsFunc(m.latest.Pids(), func(pid int) bool { return slices.Contains(replaced, pid) })
	})
	m.awaitAcksOf(m.latest, replaced)
	m.await("the old version's blobs to go", func() bool {
		return !slices.ContainsFunc(m.Keys(), func(key string) bool { return strings.HasPrefix(key, replacedID) })
	})
	m.deployed = m.idOf("latest")
}

func (m *move) giveBack() {
	metas, others := m.metas(), slices.Concat(m.other.Pids(), m.latest.Pids())
	drive.Mentions(m.t, m.nimbo.Run("blobstore export --to-dir", m.blobsDir).Stderr, "Now stop Nimbo")
	m.nimbo.Terminate()
	drive.Mentions(m.t, m.nimbo.Run("blobstore export --to-dir", m.blobsDir).Stderr, "Exported 0 blobs", "can be started")

	m.java.Start()
	m.dialJava()
	drive.Equal(m.t, "versions and ACLs under Java", m.metas(), metas)
	m.updateBlob("fourth edition")
	m.outliveTimeouts()
	drive.Equal(m.t, "the other topologies' process ids", slices.Concat(m.other.Pids(), m.latest.Pids()), others)
	for _, name := range []string{"words", "other", "latest"} {
		drive.Equal(m.t, "the status of "+name, m.Status(name), "ACTIVE")
	}
	drive.Equal(m.t, "the deployed version under Java", m.idOf("latest"), m.deployed)
	drive.Equal(m.t, "the status of its standby", m.Status("latest-standby"), "")
	drive.Mentions(m.t, m.nimbo.Try("deploy", m.latest.JarArgs()[1:]...).Stderr, "a Java Nimbus or an older Nimbo")
}
