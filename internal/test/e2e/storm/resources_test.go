package storm

import (
	"encoding/json"
	"flag"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

var starterJar = flag.String("starter", "", "the jar of storm-starter, whose ResourceAwareExampleTopology then stands in for the test's own")

// TestResourceAwareCluster takes over from a Java Nimbus, and then evicts. It is not parallel, because its JVMs take a small
// machine whole.
func TestResourceAwareCluster(t *testing.T) {
	testbed.Long(t)
	m := &move{site: newSite(t, testbed.Storm(t), "127.0.0.1")}
	m.settings["storm.scheduler"] = "org.apache.storm.scheduler.resource.ResourceAwareScheduler"
	m.settings["supervisor.slots.ports"] = freePorts(t, 4)
	maps.DeleteFunc(m.settings, func(key string, _ any) bool { return strings.HasPrefix(key, "storm.nimbus.retry.") })
	submit := append(m.topology.JarArgs(), "-c", "topology.component.cpu.pcore.percent=30")
	if *starterJar != "" {
		submit = []string{"jar", *starterJar, "org.apache.storm.starter.ResourceAwareExampleTopology", "words"}
	}

	m.java = m.storm.Nimbus(t, m.on("127.0.0.1"))
	m.nimbo = m.cluster.Nimbo(m.on("127.0.0.1"), map[string]any{"storm.local.dir": m.java.Dir})
	m.dialJava()
	m.startSupervisors("127.0.0.3")
	m.run(submit...)
	m.id = m.idOf("words")
	m.awaitWork("Running - Fully Scheduled by DefaultResourceAwareStrategy")
	underJava, assigned := m.figures(), m.cluster.Znodes("/assignments")
	t.Log("under Java:", underJava)

	m.java.Kill()
	m.nimbo.Run("blobstore import --from-dir", filepath.Join(m.java.Dir, "blobs"))
	m.nimbo.Start()
	m.Client = drive.DialLeader(t, m.nimbo.Addr)
	m.awaitHealthy(m.nimbo, "words")
	m.awaitWork("Fully Scheduled")
	drive.Equal(t, "the figures under Nimbo", m.figures(), underJava)
	drive.Equal(t, "the assignments", m.cluster.Znodes("/assignments"), assigned)

	urgent := m.storm.NewTopology(t, "urgent")
	urgent.Workers = 1
	m.run(append(urgent.JarArgs(), "-c", "topology.priority=0", "-c", "topology.component.cpu.pcore.percent=70")...)
	m.awaitAcksOf(urgent, nil)
	summary, err := m.GetTopologySummary(t.Context(), m.id)
	drive.Must(t, err)
	drive.Equal(t, "the evicted topology", []any{summary.Status, summary.NumWorkers}, []any{"ACTIVE", int32(0)})
	drive.Mentions(t, summary.GetSchedStatus(), "Not enough resources", "it lacks", "% CPU")
	drive.Mentions(t, m.nimbo.Try("describe", "words").Stdout, "it lacks", "% CPU")

	m.run("kill", "urgent", "-w", "0")
	m.awaitHealthy(m.nimbo, "words")
	m.awaitWork("Running - Fully Scheduled by DefaultResourceAwareStrategy")
	t.Log("after its return:", m.figures())

	// Nimbo's own estimate of the ackers has to be Storm's.
	m.run("kill", "words", "-w", "0")
	m.await("the topology to end", func() bool { return len(m.cluster.Znodes("/storms")) == 0 })
	m.run(submit...)
	m.id = m.idOf("words")
	m.awaitWork("Running - Fully Scheduled by DefaultResourceAwareStrategy")
	underNimbo := m.figures()
	t.Log("submitted to Nimbo:", underNimbo)
	for _, name := range []string{"ackers", "per worker", "requested", "assigned off-heap"} {
		drive.Equal(t, name, underNimbo[name], underJava[name])
	}
	drive.Equal(t, "whether the supervisor has survived", m.supervisors["127.0.0.3"].Running(), true)
}

// awaitWork waits until the topology has the status and is emitting.
func (m *move) awaitWork(status string) {
	m.t.Helper()
	m.await("the status "+status, func() bool {
		page, err := m.GetTopologyPageInfo(m.t.Context(), m.id, ":all-time", false)
		return err == nil && strings.HasPrefix(page.GetSchedStatus(), status) && page.TopologyStats.WindowToEmitted[":all-time"] > 0
	})
}

// figures returns what the UI's calls say of resources.
func (m *move) figures() map[string]any {
	ctx := m.t.Context()
	page, err := m.GetTopologyPageInfo(ctx, m.id, ":all-time", false)
	drive.Must(m.t, err)
	info, err := m.GetTopologyInfo(ctx, m.id)
	drive.Must(m.t, err)
	cluster, err := m.GetClusterInfo(ctx)
	drive.Must(m.t, err)
	owners, err := m.GetOwnerResourceSummaries(ctx, page.GetOwner())
	drive.Must(m.t, err)
	text, err := m.GetTopologyConf(ctx, m.id)
	drive.Must(m.t, err)
	var stored map[string]any
	drive.Must(m.t, json.Unmarshal([]byte(text), &stored))
	s, o := cluster.Supervisors[0], owners[0]
	return map[string]any{
		"ackers": stored["topology.acker.executors"], "per worker": stored["topology.ras.acker.executors.per.worker"],
		"requested": []float64{
			page.GetRequestedMemonheap(), page.GetRequestedMemoffheap(), page.GetRequestedCPU(), info.GetRequestedMemonheap(),
			page.GetRequestedRegularOnHeapMemory(), page.GetRequestedSharedOnHeapMemory(),
			page.GetRequestedRegularOffHeapMemory(), page.GetRequestedSharedOffHeapMemory(),
		},
		"assigned": []float64{
			page.GetAssignedMemonheap(), page.GetAssignedCPU(), info.GetAssignedMemonheap(), info.GetAssignedCPU(),
			page.GetAssignedRegularOnHeapMemory(), page.GetAssignedSharedOnHeapMemory(),
		},
		"assigned off-heap": []float64{
			page.GetAssignedMemoffheap(), info.GetAssignedMemoffheap(), cluster.Topologies[0].GetAssignedMemoffheap(),
			page.GetAssignedRegularOffHeapMemory(), page.GetAssignedSharedOffHeapMemory(),
		},
		"supervisor": []float64{s.GetUsedMem(), s.GetUsedCPU(), s.GetFragmentedMem(), s.GetFragmentedCPU()},
		"owner":      []float64{o.GetMemoryUsage(), o.GetCPUUsage(), o.GetRequestedTotalMemory(), o.GetRequestedCPU()},
	}
}
