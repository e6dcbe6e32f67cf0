package leader

import (
	"errors"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// replace begins a deploy, whose workers never report.
func (b *bench) replace(name string) (*topology.Topology, error) {
	ctx := b.t.Context()
	jar := must(b.parts.Transfers.BeginJar(ctx))
	drive.Must(b.t, b.parts.Transfers.FinishJar(ctx, jar))
	return b.Submissions.Submit(auth.Nimbus, Submission{Name: name, Jar: jar, ConfJSON: `{"nimbo.deploy": "t"}`, Code: drive.WordCount()})
}

func TestDeployThatIsNotCommittedLeavesTheRunningVersionFree(t *testing.T) {
	b := newBench(t)
	id := b.assigned("job")
	b.zk.path.Store(new("/nimbo/deploys/" + id))
	_, err := b.replace("job")
	drive.Equal(t, "the submit is refused", errors.Is(err, coord.ErrDenied), true)
	drive.Equal(t, "its deploy", b.get(id).Deploy, nil)
	b.zk.path.Store(nil)
	drive.Equal(t, "the next standby", must(b.replace("job")).Base.Name, "job-standby")
}

func TestOfRacingDeploysOneBegins(t *testing.T) {
	b := newBench(t)
	b.assigned("job")
	results := make(chan error)
	for range 6 {
		go func() {
			_, err := b.replace("job")
			results <- err
		}()
	}
	begun := 0
	for range 6 {
		if err := <-results; err == nil {
			begun++
		} else {
			drive.Throws[*topology.InvalidError](t, err, "during the deploy of job-")
		}
	}
	drive.Equal(t, "deploys", begun, 1)
	drive.Equal(t, "names taken", len(b.Topologies.ids()), 2)
}

func TestStandbyTakesNoOtherTopologysName(t *testing.T) {
	b := newBench(t)
	b.assigned("job")
	b.submit("job-standby", drive.WordCount())
	drive.Equal(t, "the standby", must(b.replace("job")).Base.Name, "job-standby2")
}

func TestTopologyInItsKillWaitIsNotReplaced(t *testing.T) {
	b := newBench(t)
	drive.Must(t, b.Deploys.Kill(b.get(b.assigned("job")), new(int32(600))))
	_, err := b.replace("job")
	drive.Throws[*topology.InvalidError](t, err, "while it is KILLED")
}

func TestDeployFailsWhenItsNewVersionLosesABlob(t *testing.T) {
	b := newBench(t)
	old := b.assigned("job")
	standby := must(b.replace("job"))
	drive.Must(t, b.parts.Store.Delete(b.fence.ctx, topology.JarKey(standby.ID)))
	drive.Throws[*topology.InvalidError](t, b.Deploys.Await(t.Context(), standby.Deploy), topology.JarKey(standby.ID))
	drive.Equal(t, "the old version", b.get(old).Base.Status, wire.TopologyStatus_ACTIVE)
}

func TestStoredDeployFromAnotherGenerationIsVoid(t *testing.T) {
	b := newBench(t)
	old := b.assigned("job")
	must(b.replace("job"))
	b.between(func() {
		for id, node := range must(coord.ReadDir(t.Context(), b.zk, "/nimbo/deploys")) {
			data := strings.Replace(string(node.Data), `"generation":1`, `"generation":0`, 1)
			drive.Must(t, b.zk.Multi(t.Context(), coord.Set("/nimbo/deploys/"+id, []byte(data), coord.AnyVersion)))
		}
	})
	drive.Equal(t, "its deploy", b.get(old).Deploy, nil)
	drive.Equal(t, "nodes", len(must(coord.List(t.Context(), b.zk, "/nimbo/deploys"))), 0)
}
