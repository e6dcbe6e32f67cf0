package storm

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func (s *site) describe(nimbo *testbed.Nimbo, name string) (description client.Description) {
	s.t.Helper()
	drive.Must(s.t, json.Unmarshal([]byte(nimbo.Run("describe --json", name).Stdout), &description))
	return description
}

func restartsOf(description client.Description) (restarts int) {
	for _, worker := range description.Workers {
		restarts += worker.Restarts
	}
	return restarts
}

// awaitHealthy also checks that no worker has been taken for restarted.
func (s *site) awaitHealthy(nimbo *testbed.Nimbo, name string) {
	s.t.Helper()
	nimbo.Run("wait", name)
	drive.Equal(s.t, "the restarts of "+name, restartsOf(s.describe(nimbo, name)), 0)
}

// awaitRestart waits for the first restart to be noticed, and checks that it counts once.
func (s *site) awaitRestart(nimbo *testbed.Nimbo, name string) {
	s.t.Helper()
	restarts := 0
	s.await("a restart of "+name+" to be noticed", func() bool {
		restarts = restartsOf(s.describe(nimbo, name))
		return restarts > 0
	})
	drive.Equal(s.t, "the restarts of "+name, restarts, 1)
}

// Such a worker ends before any of Storm's code runs, so it leaves no beat, no report and no error.
func TestAWorkerWhoseJVMCannotStartIsInTrouble(t *testing.T) {
	testbed.Long(t)
	t.Parallel()
	s := newSmallSite(t, drive.NewCluster(t))
	s.settings["nimbus.task.launch.secs"] = 5
	s.nimbo, s.Client = s.cluster.Leader(s.settings)
	s.startSupervisor()
	s.run(append(s.topology.JarArgs(), "-c", "topology.worker.childopts=-XX:+NoSuchFlag")...)
	s.awaitLog("Unrecognized VM option 'NoSuchFlag'")

	s.await("trouble", func() bool { return s.describe(s.nimbo, "words").Health.State == client.HealthTrouble })
	out := s.nimbo.Try("wait words --timeout 3s")
	drive.Equal(t, "the exit status of nimbo wait", out.Status, 1)
	drive.Mentions(t, out.Stderr, "not healthy", "trouble", fmt.Sprint(s.settings["supervisor.slots.ports"].([]int)[0]), "never reported")
}
