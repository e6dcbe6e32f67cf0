package faults

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
	nimbo "github.com/nimbo-project/nimbo/nimbus/client"
)

const (
	// deployedNames get one deploy after another. The busy names get some too, but kill them soon.
	deployedNames = 4
	deployerPause = 300 * time.Millisecond
	lastFaults    = 6
	deployConf    = `"nimbo.deploy":"a ticket","nimbo.deploy.probation.secs":5`

	keptReleases  = 2
	keysOfRelease = 4 // its manifest, jar, code and conf

	// flawedTasks is more than any other version has, which is how a supervisor knows one that is to crash at once.
	flawedTasks = 20
)

// flaw is what is wrong with a version's code.
type flaw string

const (
	flawless           flaw = "a good version"
	crashesAtOnce      flaw = "a version that crashes at once"
	crashesOnProbation flaw = "a version that crashes on probation"
)

func (f flaw) mark(code *wire.StormTopology) {
	if f == crashesAtOnce {
		code.Bolts["count"].Common.JSONConf = new(fmt.Sprintf(`{"topology.tasks":%d}`, flawedTasks))
	}
}

// crashes reports whether a simulated worker is in a crash loop.
func (w *workload) crashes(worker drive.Worker) bool {
	if slices.ContainsFunc(worker.Executors, func(e assignment.Executor) bool { return e.End >= flawedTasks }) {
		w.crashing.Store(worker.Topology, true)
	}
	_, crashing := w.crashing.Load(worker.Topology)
	return crashing
}

// deploys is what an owner knows of its own.
type deploys struct {
	flaws    map[int]flaw // by submission
	underWay bool         // at the last read
	counted  string       // the new version of the last one whose outcome has been counted
}

// mayDeploy is false during the last faults of a short run, so that it does not have to wait for a deploy afterwards.
func (o *owner) mayDeploy() bool {
	return soaking() || o.injected.total() <= len(faultKinds)-lastFaults
}

// beginDeploys gives each deployed name a topology and a deploy, so that the first fault already meets some.
func (w *workload) beginDeploys() (deployers []*owner) {
	for i := range deployedNames {
		o := w.newOwner(fmt.Sprint("deployed", i))
		o.ensure(o.newSubmit())
		o.ensure(o.newDeploy())
		deployers = append(deployers, o)
	}
	return deployers
}

func (o *owner) newDeploy() change {
	c := o.newSubmit()
	c.verb = deploy
	c.flaw = []flaw{flawless, flawless, crashesAtOnce, crashesOnProbation}[o.rand.IntN(4)]
	o.deploys.flaws[c.submission] = c.flaw
	return c
}

// actAsDeployer begins a deploy whenever it can, and seldom disturbs one.
func (o *owner) actAsDeployer() {
	seen, err := o.read()
	switch n := o.rand.IntN(100); {
	case err != nil:
	case n < 3:
		o.changeAtRandom(seen)
	case seen.status == "":
		_, _ = o.perform(o.newSubmit()) // the model has the outcome
	case o.mayDeploy() && (!o.deploys.underWay || n < 5):
		_, _ = o.perform(o.newDeploy())
	}
}

var particulars = regexp.MustCompile(` on \S+:\d+`)

// readDeploy checks what the leader says of the name's deploy, and that no two of its versions are active.
func (o *owner) readDeploy(seen sighting) error {
	text, err := (&wire.NimboClient{NimbusClient: o.NimbusClient}).NimboGetHealth(o.ctx, o.name)
	if err != nil {
		return err
	}
	var now nimbo.Condition
	o.check(json.Unmarshal([]byte(text), &now))
	d := now.Deploy
	o.deploys.underWay = d.UnderWay()
	o.note("read %s %s, deploying: %v", now.ID, now.Status, d.UnderWay())
	o.check(o.model.saw(deploying(d.UnderWay()).fits))
	switch {
	case d == nil:
	case !d.UnderWay() && d.New != o.deploys.counted:
		o.deploys.counted = d.New
		o.deployed.add(strings.TrimSpace(d.Phase + " " + particulars.ReplaceAllString(d.Reason, "")))
		o.logIfWronged(d)
	case d.Phase == "probation" && d.New == seen.id && o.deploys.flaws[seen.Submission] == crashesOnProbation:
		o.crashing.Store(d.New, true)
	}
	if !d.UnderWay() {
		return nil
	}
	all, err := o.GetTopologySummaries(o.ctx)
	all = slices.DeleteFunc(all, func(t *wire.TopologySummary) bool { return nameOf(t.ID) != o.name || t.Status != active })
	if len(all) > 1 {
		o.check(fmt.Errorf("%s and %s are both active", all[0].ID, all[1].ID))
	}
	return err
}

// logIfWronged logs the steps of a deploy that has failed although none of its workers was made to crash.
func (o *owner) logIfWronged(d *nimbo.Deploy) {
	if _, crashed := o.crashing.Load(d.New); d.Phase == "failed" && !crashed && !strings.Contains(d.Reason, "killed") {
		o.deployed.add("(of which a good version was given up)")
		o.t.Logf("a good version was given up: %+v", d.Steps)
	}
}

// checkDeploys makes sure that the run has seen some end.
func (w *workload) checkDeploys() {
	w.t.Logf("deploys:%s", &w.deployed)
	if w.deployed.total() == 0 || soaking() && (w.deployed.total("done") == 0 || w.deployed.total("crashed") == 0) {
		w.t.Error("too few deploys have ended")
	}
}

// nameOf relies on the test's names having no hyphen.
func nameOf(id string) string {
	name, _, _ := strings.Cut(id, "-")
	return name
}

// countDeploys counts the records of deploys that belong to the topologies. Each lasts as long as its version.
func (c *cluster) countDeploys(topologies snapshots) (n int) {
	nodes := c.Znodes(deploysDir)
	for _, s := range topologies {
		if _, exists := nodes[deploysDir+"/"+s.id]; exists {
			n++
		}
	}
	return n
}

// countReleases also counts the names that have releases and no topology. It fails if a name has too many.
func (c *cluster) countReleases(topologies snapshots) (releases, retired int, err error) {
	byName := map[string]int{}
	for path := range c.Znodes("/nimbo/blobs") {
		if id, ok := strings.CutPrefix(path, "/nimbo/blobs/releases%2F"); ok && !strings.Contains(id, "%2F") {
			byName[nameOf(id)]++
		}
	}
	for name, n := range byName {
		releases += n
		if _, live := topologies[name]; !live {
			retired++
		}
		if n > keptReleases {
			err = fmt.Errorf("%s has %d releases", name, n)
		}
	}
	return releases, retired, err
}
