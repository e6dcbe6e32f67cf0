package topologies

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestTopologyWithABadBlobIsFlaggedAndKillable(t *testing.T) {
	garble := func(key func(string) string) func(*site, *server, string) {
		return func(_ *site, a *server, id string) { a.Update(key(id), []byte("neither gzip nor Thrift")) }
	}
	for name, damage := range map[string]func(s *site, a *server, id string){
		"corrupt conf": garble(drive.ConfKey),
		"corrupt code": garble(drive.CodeKey),
		"missing key": func(s *site, _ *server, id string) {
			s.change(coord.Delete("/nimbo/blobs/"+drive.JarKey(id), coord.AnyVersion)) // no call would delete it
		},
		"missing objects": func(s *site, _ *server, _ string) {
			for name := range s.Objects("objects/") {
				drive.Must(s.t, s.S3.Client().RemoveObject(s.t.Context(), s.Bucket, s.Prefix+name, minio.RemoveObjectOptions{}))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, a := newSite(t, everySecond)
			supervisor, bad := s.slots(a, "node", 3), a.Submit("bad", "{}")
			workers := s.running(bad, 1, supervisor)
			damage(s, a, bad)
			good := a.Submit("good", "{}")
			a.process.Terminate()
			a.process.Wipe()
			s.resume(a)

			s.awaitSchedStatus(a, bad, "its blobs cannot be read")
			drive.Throws[undeclared](t, failure(a.GetTopologyConf(t.Context(), bad)), bad)
			drive.Equal(t, "the page's status", must(a.GetTopologyPageInfo(t.Context(), bad, "600", true))(t).GetStatus(), "ACTIVE")
			drive.Equal(t, "executors", len(must(a.GetTopologyInfo(t.Context(), bad))(t).Executors), 4)
			drive.Must(t, a.Rebalance(t.Context(), "good", &wire.RebalanceOptions{WaitSecs: new(int32(0)), NumWorkers: new(int32(2))}))
			s.running(good, 2, supervisor)
			drive.Equal(t, "the flagged topology's workers", supervisor.Workers(bad), workers)

			a.Kill("bad")
			s.running(bad, 0, supervisor)
			s.awaitNoTrace(a, bad)
		})
	}
}

func TestUnreadableZnodeIsLoggedOnceAndSkipped(t *testing.T) {
	s, a := newSite(t, tidy)
	supervisor, id := s.slots(a, "node", 2), a.Submit("job", "{}")
	w := s.running(id, 1, supervisor)[0]
	a.process.Terminate()
	paths := []string{
		"/storms/junk-1-1700000000", "/supervisors/junk", "/logconfigs/" + id, "/errors/" + id + "/count-last-error",
		fmt.Sprintf("/workerbeats/%s/%s-%d", id, w.Node, w.Port),
	}
	for _, path := range paths {
		s.change(coord.Create(path, []byte("\x1f\x8b and no more gzip")))
	}
	s.resume(a)

	for range 3 {
		info := must(a.GetClusterInfo(t.Context()))(t)
		drive.Equal(t, "topologies and supervisors", []int{len(info.Topologies), len(info.Supervisors)}, []int{1, 1})
		drive.Equal(t, "tasks", must(a.GetTopologyPageInfo(t.Context(), id, "600", false))(t).GetNumTasks(), 6)
		drive.Equal(t, "log levels", len(must(a.GetLogConfig(t.Context(), id))(t).NamedLoggerLevel), 0)
	}
	s.running(a.Submit("next", "{}"), 1, supervisor)
	s.awaitSweeps()
	for _, path := range paths {
		drive.Equal(t, "mentions of "+path, strings.Count(a.process.Log(), path), 1)
	}
}

func TestCleanUpNeverGoesByKeyNames(t *testing.T) {
	s, a := newSite(t, tidy)
	users := slices.Concat([]string{"backup-stormconf.ser"}, drive.TopologyKeys("orphan-1-1700000000"), []string{"release-2024-stormjar.jar"})
	for _, key := range users {
		a.Put(key, []byte(key))
	}
	s.awaitSweeps()
	drive.Equal(t, "blobs", a.Keys(), users)
}
