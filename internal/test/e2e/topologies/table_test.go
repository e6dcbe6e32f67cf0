package topologies

import (
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const fixtureJar = "the jar of fixture"

// calls has a row for each method of the Nimbus service. TestEveryCall runs them.
var calls = map[string]struct {
	role role
	run  func(t *testing.T, x *stage)
}{
	// The life of a topology.
	"submitTopology": {refuses, func(t *testing.T, x *stage) {
		id := x.Submit(x.own, twoWorkers)
		x.running(id, 2, x.supervisor)
		drive.Equal(t, "executors", x.base(id).ComponentExecutors, map[string]int32{"words": 1, "count": 2, "__acker": 2, "__system": 0})
	}},
	"submitTopologyWithOpts": {refuses, func(t *testing.T, x *stage) {
		options := &wire.SubmitOptions{InitialStatus: wire.TopologyInitialStatus_INACTIVE, Creds: &wire.Credentials{Creds: map[string]string{"a": "1"}}}
		drive.Must(t, x.SubmitTopologyWithOpts(x.ctx, x.own, x.PutJar([]byte("jar")), "{}", drive.WordCount(), options))
		summary := must(x.GetTopologySummaryByName(x.ctx, x.own))(t)
		drive.Equal(t, "status", summary.Status, "INACTIVE")
		drive.Equal(t, "credentials", x.credentials(summary.ID), options.Creds.Creds)
	}},
	"killTopology": {refuses, func(t *testing.T, x *stage) {
		id := x.Submit(x.own, `{"topology.message.timeout.secs": 777}`)
		drive.Must(t, x.KillTopology(x.ctx, x.own))
		drive.Equal(t, "status", x.Status(x.own), "KILLED")
		drive.Equal(t, "wait", x.base(id).TopologyActionOptions.KillOptions.GetWaitSecs(), 777)
	}},
	"killTopologyWithOpts": {refuses, func(_ *testing.T, x *stage) {
		id := x.Submit(x.own, "{}")
		x.running(id, 1, x.supervisor)
		x.Kill(x.own)
		x.running(id, 0, x.supervisor)
	}},
	"activate": {refuses, func(t *testing.T, x *stage) {
		id := x.Submit(x.own, "{}")
		drive.Must(t, x.Deactivate(x.ctx, x.own))
		drive.Must(t, x.Activate(x.ctx, x.own))
		drive.Equal(t, "what workers read", x.base(id).Status, wire.TopologyStatus_ACTIVE)
	}},
	"deactivate": {refuses, func(t *testing.T, x *stage) {
		id := x.Submit(x.own, "{}")
		drive.Must(t, x.Deactivate(x.ctx, x.own))
		drive.Equal(t, "what workers read", x.base(id).Status, wire.TopologyStatus_INACTIVE)
	}},
	"rebalance": {refuses, func(t *testing.T, x *stage) {
		id := x.Submit(x.own, "{}")
		drive.Must(t, x.Rebalance(x.ctx, x.own, &wire.RebalanceOptions{WaitSecs: new(int32(0)), NumWorkers: new(int32(3))}))
		x.running(id, 3, x.supervisor)
	}},

	// Running workers.
	"setLogConfig": {refuses, func(t *testing.T, x *stage) {
		id, timed, removal := x.Submit(x.own, "{}"), logLevel("timed", "DEBUG"), logLevel("gone", "INFO")
		drive.Must(t, x.SetLogConfig(x.ctx, id, logLevel("kept", "WARN")))
		drive.Must(t, x.SetLogConfig(x.ctx, id, removal))
		removal.NamedLoggerLevel["gone"].Action = wire.LogLevelAction_REMOVE
		drive.Must(t, x.SetLogConfig(x.ctx, id, removal))
		timed.NamedLoggerLevel["timed"].ResetLogLevelTimeoutSecs = new(int32(60))
		drive.Must(t, x.SetLogConfig(x.ctx, id, timed))
		var stored wire.LogConfig
		x.decode("/logconfigs/"+id, &stored)
		drive.Equal(t, "loggers", keysOf(stored.NamedLoggerLevel), []string{"kept", "timed"})
		drive.Equal(t, "an earlier logger", stored.NamedLoggerLevel["kept"].Action, wire.LogLevelAction_UNCHANGED)
		launched := int64(x.base(id).GetLaunchTimeSecs())
		drive.Equal(t, "the reset is in milliseconds", stored.NamedLoggerLevel["timed"].GetResetLogLevelTimeoutEpoch() >= (launched+60)*1000, true)
	}},
	"getLogConfig": {answers, func(t *testing.T, x *stage) {
		drive.Equal(t, "levels", must(x.GetLogConfig(x.ctx, x.id))(t), logLevel("ROOT", "WARN"))
	}},
	"debug": {refuses, func(t *testing.T, x *stage) {
		id := x.Submit(x.own, "{}")
		drive.Must(t, x.Debug(x.ctx, x.own, "words", true, 40))
		drive.Must(t, x.Debug(x.ctx, x.own, "words", false, 0))
		drive.Must(t, x.Debug(x.ctx, x.own, "", true, 250))
		want := map[string]*wire.DebugOptions{"words": {Enable: new(false), Samplingpct: new(40.0)}, id: {Enable: new(true), Samplingpct: new(100.0)}}
		drive.Equal(t, "what workers read", x.base(id).ComponentDebug, want)
		drive.Equal(t, "what clients read", must(x.GetTopologyInfo(x.ctx, id))(t).ComponentDebug, want)
	}},
	"setWorkerProfiler": {refuses, func(t *testing.T, x *stage) {
		request, stored := x.profile(x.workers[1], wire.ProfileAction_JMAP_DUMP), new(wire.ProfileRequest)
		drive.Must(t, x.SetWorkerProfiler(x.ctx, x.id, request))
		x.decode(fmt.Sprintf("/profilerconfigs/%s/%s_%d_JMAP_DUMP", x.id, x.supervisor.Host, x.workers[1].Port), stored)
		drive.Equal(t, "what the supervisor reads", stored, request)
	}},
	"getComponentPendingProfileActions": {answers, func(t *testing.T, x *stage) {
		const asked = wire.ProfileAction_JSTACK_DUMP
		drive.Equal(t, "requests", must(x.GetComponentPendingProfileActions(x.ctx, x.id, "count", asked))(t),
			[]*wire.ProfileRequest{x.profile(x.workers[0], asked)})
		drive.Equal(t, "of another action", len(must(x.GetComponentPendingProfileActions(x.ctx, x.id, "count", wire.ProfileAction_JVM_RESTART))(t)), 0)
	}},
	"uploadNewCredentials": {refuses, func(t *testing.T, x *stage) {
		id := x.Submit(x.own, "{}")
		drive.Must(t, x.UploadNewCredentials(x.ctx, x.own, &wire.Credentials{Creds: map[string]string{"a": "1", "b": "1"}}))
		drive.Must(t, x.UploadNewCredentials(x.ctx, x.own, &wire.Credentials{Creds: map[string]string{"b": "2"}}))
		err := x.UploadNewCredentials(x.ctx, x.own, &wire.Credentials{Creds: map[string]string{"c": "3"}, TopoOwner: new("a stranger")})
		drive.Throws[*wire.AuthorizationException](t, err, "a stranger")
		drive.Equal(t, "credentials", x.credentials(id), map[string]string{"a": "1", "b": "2"})
	}},

	// Supervisors.
	"getSupervisorAssignments": {refuses, func(t *testing.T, x *stage) {
		view := must(x.GetSupervisorAssignments(x.ctx, "node"))(t).StormAssignment
		drive.Equal(t, "the poll agrees with ZooKeeper", x.assignment(x.id).Equals(view[x.id]), true)
		drive.Equal(t, "an unknown node's topologies", len(must(x.GetSupervisorAssignments(x.ctx, "unknown"))(t).StormAssignment), 0)
	}},
	"sendSupervisorWorkerHeartbeats": {ignores, func(_ *testing.T, x *stage) {
		x.keepsAlive(func(beat *wire.SupervisorWorkerHeartbeat) error {
			return x.SendSupervisorWorkerHeartbeats(x.ctx, &wire.SupervisorWorkerHeartbeats{
				SupervisorID: "node", WorkerHeartbeats: []*wire.SupervisorWorkerHeartbeat{beat},
			})
		})
	}},
	"sendSupervisorWorkerHeartbeat": {ignores, func(_ *testing.T, x *stage) {
		x.keepsAlive(func(beat *wire.SupervisorWorkerHeartbeat) error { return x.SendSupervisorWorkerHeartbeat(x.ctx, beat) })
	}},
	"processWorkerMetrics": {answers, func(t *testing.T, x *stage) {
		defer x.Unchanged("/supervisors")()
		point := &wire.WorkerMetricPoint{MetricName: "max-heap", Timestamp: 1, MetricValue: 2, ComponentId: "count", ExecutorId: "3", StreamId: "default"}
		drive.Must(t, x.ProcessWorkerMetrics(x.ctx, &wire.WorkerMetrics{
			TopologyId: x.id, Port: drive.FirstPort, Hostname: x.supervisor.Host, MetricList: &wire.WorkerMetricList{Metrics: []*wire.WorkerMetricPoint{point}},
		}))
	}},

	// Summaries and pages.
	"getNimbusConf": {serves, func(t *testing.T, x *stage) {
		drive.Mentions(t, must(x.GetNimbusConf(x.ctx))(t), `"nimbus.task.launch.secs":1,`, x.process.Dir)
	}},
	"getLeader": {answers, func(t *testing.T, x *stage) {
		got := must(x.GetLeader(x.ctx))(t)
		drive.Equal(t, "leader", fmt.Sprintf("%s:%d %t", got.Host, got.Port, got.IsLeader), x.leader.Addr+" true")
	}},
	"getClusterInfo": {answers, func(t *testing.T, x *stage) {
		got := must(x.GetClusterInfo(x.ctx))(t)
		drive.Equal(t, "Nimbuses, supervisors and topologies", []int{len(got.Nimbuses), len(got.Supervisors), len(got.Topologies)}, []int{2, 1, 1})
		drive.Equal(t, "slots and used slots", []int32{got.Supervisors[0].NumWorkers, got.Supervisors[0].NumUsedWorkers}, []int32{40, 2})
		x.checkSummary(got.Topologies[0])
	}},
	"getTopologySummaries":     {answers, func(t *testing.T, x *stage) { x.checkSummary(must(x.GetTopologySummaries(x.ctx))(t)[0]) }},
	"getTopologySummary":       {answers, func(t *testing.T, x *stage) { x.checkSummary(must(x.GetTopologySummary(x.ctx, x.id))(t)) }},
	"getTopologySummaryByName": {answers, func(t *testing.T, x *stage) { x.checkSummary(must(x.GetTopologySummaryByName(x.ctx, "fixture"))(t)) }},
	"isTopologyNameAllowed": {answers, func(t *testing.T, x *stage) {
		for name, want := range map[string]bool{"fixture": false, "in/valid": false, "free": true} {
			drive.Equal(t, name, must(x.IsTopologyNameAllowed(x.ctx, name))(t), want)
		}
	}},
	"getTopologyInfo": {answers, func(t *testing.T, x *stage) {
		x.checkInfo(must(x.GetTopologyInfo(x.ctx, x.id))(t), "newer", "older")
	}},
	"getTopologyInfoByName": {answers, func(t *testing.T, x *stage) {
		x.checkInfo(must(x.GetTopologyInfoByName(x.ctx, "fixture"))(t), "newer", "older")
	}},
	"getTopologyInfoWithOpts": {answers, func(t *testing.T, x *stage) {
		x.checkInfo(must(x.GetTopologyInfoWithOpts(x.ctx, x.id, &wire.GetInfoOptions{NumErrChoice: new(wire.NumErrorsChoice_ONE)}))(t), "newer")
		x.checkInfo(must(x.GetTopologyInfoWithOpts(x.ctx, x.id, &wire.GetInfoOptions{}))(t), "newer", "older")
	}},
	"getTopologyInfoByNameWithOpts": {answers, func(t *testing.T, x *stage) {
		x.checkInfo(must(x.GetTopologyInfoByNameWithOpts(x.ctx, "fixture", &wire.GetInfoOptions{NumErrChoice: new(wire.NumErrorsChoice_NONE)}))(t))
	}},
	"getTopologyPageInfo": {answers, func(t *testing.T, x *stage) {
		page := must(x.GetTopologyPageInfo(x.ctx, x.id, "600", false))(t)
		totals, count := page.TopologyStats, page.IDToBoltAggStats["count"]
		drive.Equal(t, "emitted, acked and failed",
			[]int64{totals.WindowToEmitted["600"], totals.WindowToAcked["600"], totals.WindowToFailed[":all-time"]}, []int64{100, 90, 10})
		drive.Equal(t, "bolts", keysOf(page.IDToBoltAggStats), []string{"count"})
		drive.Equal(t, "count", count.SpecificStats.Bolt, &wire.BoltAggregateStats{
			Executed: new(int64(80)), ExecuteLatencyMs: new(425.0), ProcessLatencyMs: new(2.0), Capacity: new(0.25),
		})
		drive.Equal(t, "last error", count.LastError.Error, "newer")
		drive.Equal(t, "with system bolts", keysOf(must(x.GetTopologyPageInfo(x.ctx, x.id, "600", true))(t).IDToBoltAggStats), []string{"__acker", "count"})
	}},
	"getComponentPageInfo": {answers, func(t *testing.T, x *stage) {
		bolt := must(x.GetComponentPageInfo(x.ctx, x.id, "%63ount", "600", false))(t)
		drive.Equal(t, "tasks, executors, inputs and errors",
			[]int{int(bolt.GetNumTasks()), len(bolt.ExecStats), len(bolt.GsidToInputStats), len(bolt.Errors)}, []int{4, 2, 1, 2})
		drive.Equal(t, "acked", bolt.WindowToStats["86400"].CommonStats.GetAcked(), 80)
		spout := must(x.GetComponentPageInfo(x.ctx, x.id, "words", "600", false))(t)
		drive.Equal(t, "latency", spout.SidToOutputStats["default"].SpecificStats.Spout.GetCompleteLatencyMs(), 8)
	}},
	"getSupervisorPageInfo": {answers, func(t *testing.T, x *stage) {
		for id, host := range map[string]string{"node": "", "": x.supervisor.Host} {
			tasks := map[string]int64{}
			page := must(x.GetSupervisorPageInfo(x.ctx, id, host, true))(t)
			for _, w := range page.WorkerSummaries {
				for component, n := range w.ComponentToNumTasks {
					tasks[component] += n
				}
			}
			drive.Equal(t, "memory", page.SupervisorSummaries[0].TotalResources["memory.mb"], 4096)
			drive.Equal(t, "tasks", tasks, map[string]int64{"__acker": 2, "count": 4, "words": 1})
		}
	}},
	"getOwnerResourceSummaries": {answers, func(t *testing.T, x *stage) {
		row := must(x.GetOwnerResourceSummaries(x.ctx, ""))(t)[0]
		drive.Equal(t, "owner", row.Owner, x.base(x.id).GetOwner())
		drive.Equal(t, "topologies, workers and tasks", []int32{row.GetTotalTopologies(), row.GetTotalWorkers(), row.GetTotalTasks()}, []int32{1, 2, 7})
		drive.Equal(t, "memory of five executors", row.GetMemoryUsage(), 5*128)
	}},
	"getTopologyConf": {answers, func(t *testing.T, x *stage) {
		drive.Mentions(t, must(x.GetTopologyConf(x.ctx, x.id))(t), `"topology.workers":2`, `"storm.id":"`+x.id+`"`)
	}},
	"getTopology": {answers, func(t *testing.T, x *stage) {
		drive.Equal(t, "bolts", keysOf(must(x.GetTopology(x.ctx, x.id))(t).Bolts), []string{"__acker", "__system", "count"})
	}},
	"getUserTopology": {answers, func(t *testing.T, x *stage) {
		drive.Equal(t, "bolts", keysOf(must(x.GetUserTopology(x.ctx, x.id))(t).Bolts), []string{"count"})
	}},
	"getTopologyHistory": {answers, func(t *testing.T, x *stage) {
		drive.Equal(t, "alice's", must(x.GetTopologyHistory(x.ctx, "alice"))(t).TopoIds, []string{x.id})
		drive.Equal(t, "a stranger's", len(must(x.GetTopologyHistory(x.ctx, "a stranger"))(t).TopoIds), 0)
	}},

	// Blobs.
	"beginCreateBlob": {serves, func(t *testing.T, x *stage) {
		x.Put(x.own, []byte("new"))
		drive.Equal(t, "content", string(x.Get(x.own)), "new")
		drive.Throws[*wire.KeyAlreadyExistsException](t, x.TryPut(x.own, nil), x.own)
	}},
	"beginUpdateBlob": {serves, func(t *testing.T, x *stage) {
		drive.Throws[*wire.KeyNotFoundException](t, x.TryUpdate(x.own, nil), x.own)
		x.Put(x.own, []byte("old"))
		x.Update(x.own, []byte("new"))
		drive.Equal(t, "content", string(x.Get(x.own)), "new")
	}},
	"uploadBlobChunk": {serves, func(t *testing.T, x *stage) {
		session := x.Begin(x.own)
		drive.Must(t, x.Send(session, []byte("in order"), 3))
		drive.Must(t, x.FinishBlobUpload(x.ctx, session))
		drive.Equal(t, "content", string(x.Get(x.own)), "in order")
	}},
	"finishBlobUpload": {serves, func(t *testing.T, x *stage) {
		session := x.Begin(x.own)
		drive.Equal(t, "listed before", slices.Contains(x.Keys(), x.own), false)
		drive.Must(t, x.FinishBlobUpload(x.ctx, session))
		drive.Equal(t, "listed after", slices.Contains(x.Keys(), x.own), true)
	}},
	"cancelBlobUpload": {serves, func(t *testing.T, x *stage) {
		session := x.Begin(x.own)
		drive.Must(t, x.CancelBlobUpload(x.ctx, session))
		drive.Throws[undeclared](t, x.FinishBlobUpload(x.ctx, session))
		drive.Equal(t, "listed", slices.Contains(x.Keys(), x.own), false)
	}},
	"getBlobMeta": {answers, func(t *testing.T, x *stage) {
		drive.Equal(t, "version", x.Meta(drive.JarKey(x.id)).Version, int64(crc32.Checksum([]byte(fixtureJar), crc32.MakeTable(crc32.Castagnoli))))
	}},
	"setBlobMeta": {serves, func(t *testing.T, x *stage) {
		x.Put(x.own, nil)
		drive.Must(t, x.SetBlobMeta(x.ctx, x.own, &wire.SettableBlobMeta{ReplicationFactor: new(int32(5))}))
		drive.Equal(t, "factor", x.Meta(x.own).Settable.GetReplicationFactor(), 5)
	}},
	"beginBlobDownload": {serves, func(t *testing.T, x *stage) {
		begun := must(x.BeginBlobDownload(x.ctx, drive.JarKey(x.id)))(t)
		drive.Equal(t, "size and version", []int64{begun.GetDataSize(), begun.Version}, []int64{int64(len(fixtureJar)), x.Meta(drive.JarKey(x.id)).Version})
	}},
	"downloadBlobChunk": {serves, func(t *testing.T, x *stage) { drive.Equal(t, "jar", string(x.Get(drive.JarKey(x.id))), fixtureJar) }},
	"deleteBlob": {serves, func(t *testing.T, x *stage) {
		x.Put(x.own, nil)
		drive.Must(t, x.DeleteBlob(x.ctx, x.own))
		drive.Throws[*wire.KeyNotFoundException](t, failure(x.TryGet(x.own)))
		drive.Throws[*wire.IllegalStateException](t, x.DeleteBlob(x.ctx, drive.JarKey(x.id)), x.id)
	}},
	"listBlobs": {answers, func(t *testing.T, x *stage) { drive.Equal(t, "keys", x.Keys(), drive.TopologyKeys(x.id)) }},
	"getBlobReplication": {answers, func(t *testing.T, x *stage) {
		drive.Equal(t, "copies", must(x.GetBlobReplication(x.ctx, drive.JarKey(x.id)))(t), 2)
	}},
	"updateBlobReplication": {serves, func(t *testing.T, x *stage) {
		x.Put(x.own, nil)
		drive.Equal(t, "reply", must(x.UpdateBlobReplication(x.ctx, x.own, 2))(t), 2)
		drive.Equal(t, "factor", x.Meta(x.own).Settable.GetReplicationFactor(), 2)
	}},
	"createStateInZookeeper": {serves, func(t *testing.T, x *stage) {
		drive.Must(t, x.CreateStateInZookeeper(x.ctx, x.own))
		drive.Equal(t, "it made a blob", slices.Contains(x.Keys(), x.own), false)
	}},
	"isRemoteBlobExists": {answers, func(t *testing.T, x *stage) {
		for key, want := range map[string]bool{drive.ConfKey(x.id): true, "absent": false} {
			drive.Equal(t, key, must(x.IsRemoteBlobExists(x.ctx, key))(t), want)
		}
	}},

	// Jars, and Storm 1.x's downloads.
	"beginFileUpload": {serves, func(t *testing.T, x *stage) {
		first := must(x.BeginFileUpload(x.ctx))(t)
		drive.Equal(t, "two uploads share a location", first == must(x.BeginFileUpload(x.ctx))(t), false)
	}},
	"uploadChunk": {serves, func(t *testing.T, x *stage) {
		jar := drive.Noise(2*drive.Chunk + 1)
		id := drive.Dial(t, x.leader.Addr).SubmitJar(x.own, x.PutJar(jar), "{}")
		drive.SameBytes(t, "jar", x.Get(drive.JarKey(id)), jar)
	}},
	"finishFileUpload": {serves, func(t *testing.T, x *stage) {
		leader, location := drive.Dial(t, x.leader.Addr), must(x.BeginFileUpload(x.ctx))(t)
		drive.Must(t, x.UploadChunk(x.ctx, location, []byte("jar")))
		drive.Throws[*wire.InvalidTopologyException](t, leader.SubmitTopology(x.ctx, x.own, location, "{}", drive.WordCount()))
		drive.Must(t, x.FinishFileUpload(x.ctx, location))
		leader.SubmitJar(x.own, location, "{}")
	}},
	"beginFileDownload": {serves, func(t *testing.T, x *stage) {
		drive.Equal(t, "jar", string(must(x.Drain(must(x.BeginFileDownload(x.ctx, drive.JarKey(x.id)))(t)))(t)), fixtureJar)
		drive.Throws[undeclared](t, failure(x.BeginFileDownload(x.ctx, "absent")), "absent")
	}},
	"downloadChunk": {serves, func(t *testing.T, x *stage) {
		session := must(x.BeginFileDownload(x.ctx, drive.JarKey(x.id)))(t)
		drive.Equal(t, "first chunk", string(must(x.DownloadChunk(x.ctx, session))(t)), fixtureJar)
		drive.Equal(t, "last chunk", string(must(x.DownloadChunk(x.ctx, session))(t)), "")
	}},
}
