package faults

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	maxWorkers   = 3
	maxExecutors = 4 // the bolt's tasks
)

// An owner is the only client of one topology name. It follows the leader, and checks each answer against the model.
type owner struct {
	*client
	name    string
	model   *lifecycle
	ids     map[int]string // by submission
	serial  int            // numbers the submissions and the marks
	deploys deploys
	history []string
	broken  bool // the model has been contradicted, so nothing more can be checked
}

func (w *workload) newOwner(name string) *owner {
	c := w.newClient(firstOwner+len(w.owners), w.nodes[0])
	o := &owner{client: c, name: name, model: newLifecycle(), ids: map[int]string{}, deploys: deploys{flaws: map[int]flaw{}}}
	w.owners = append(w.owners, o)
	return o
}

// findLeader connects to the Nimbo that is first in the election, and makes sure that it leads.
func (o *owner) findLeader() error {
	queue := o.election()
	if len(queue) == 0 {
		return errors.New("nobody stands for election")
	}
	if first := queue[0].node; first != o.node {
		o.close()
		o.node = first
	}
	if err := o.connect(); err != nil {
		return err
	}
	if err := o.KillTopology(o.ctx, "no-such-topology"); !errors.As(err, new(*wire.NotAliveException)) {
		return fmt.Errorf("%s does not lead: %w", o.node.Addr, err)
	}
	return nil
}

// act reads the topology, and then makes one random change. Some of those have to be refused.
func (o *owner) act() {
	seen, err := o.read()
	if err != nil {
		return
	}
	o.changeAtRandom(seen)
}

func (o *owner) changeAtRandom(seen sighting) {
	c := change{waitSecs: o.rand.Int32N(2)}
	switch n := o.rand.IntN(100); {
	case seen.status == "" || n < 5:
		c = o.newSubmit()
	case seen.status != active && seen.status != inactive && n < 80:
		return
	case n < 10 && o.mayDeploy():
		c = o.newDeploy()
	case n < 25:
		c.verb = activate
	case n < 45:
		c.verb = deactivate
	case n < 65:
		c.verb = rebalance
		c.shape = o.newShape()
		c.mark = 0
	case n < 85:
		c.verb = rebalance
		c.shape = o.newShape()
	default:
		c.verb = kill
	}
	_, _ = o.perform(c) // the model has the outcome
}

func (o *owner) newShape() shape {
	o.serial++
	return shape{workers: 1 + o.rand.Int32N(maxWorkers), executors: 1 + o.rand.Int32N(maxExecutors), mark: o.serial}
}

func (o *owner) newSubmit() change {
	s := o.newShape()
	return change{verb: submit, submission: s.mark, shape: s}
}

func (o *owner) jar(submission int) []byte {
	return fmt.Appendf(nil, "the jar of %s, submission %d", o.name, submission)
}

// perform makes a change, and tells the model how it went.
func (o *owner) perform(c change) (outcome, error) {
	result, err := o.call(c)
	o.changes.add(fmt.Sprintf("%s: %s", c.verb, result))
	o.note("%+v: %s (%v)", c, result, err)
	switch result {
	case succeeded:
		o.check(o.model.acknowledged(c))
	case refused:
		o.check(o.model.refused(c))
	case uncertain:
		o.model.doubted(c)
	}
	return result, err
}

func (o *owner) call(c change) (outcome, error) {
	var err error
	switch c.verb {
	case submit, deploy:
		var location string
		if location, err = o.putJar(o.jar(c.submission)); err != nil {
			return failed, err
		}
		code := drive.WordCount()
		code.Bolts["count"].Common.ParallelismHint = &c.executors
		conf := fmt.Sprintf(`"topology.workers":%d,"test.submission":%d,"test.mark":%d`, c.workers, c.submission, c.mark)
		if c.verb == deploy {
			conf += "," + deployConf
			c.flaw.mark(code)
		}
		err = o.SubmitTopology(o.ctx, o.name, location, "{"+conf+"}", code)
	case activate:
		err = o.Activate(o.ctx, o.name)
	case deactivate:
		err = o.Deactivate(o.ctx, o.name)
	case rebalance:
		options := &wire.RebalanceOptions{WaitSecs: &c.waitSecs, NumWorkers: &c.workers, NumExecutors: map[string]int32{"count": c.executors}}
		if c.mark != 0 {
			options.TopologyConfOverrides = new(fmt.Sprintf(`{"test.mark":%d}`, c.mark))
		}
		err = o.Rebalance(o.ctx, o.name, options)
	case kill:
		err = o.KillTopologyWithOpts(o.ctx, o.name, &wire.KillOptions{WaitSecs: &c.waitSecs})
	}
	switch {
	case err == nil:
		return succeeded, nil
	case errors.As(err, new(*wire.NotAliveException)), errors.As(err, new(*wire.AlreadyAliveException)),
		strings.Contains(err.Error(), o.name+" while it is"), strings.Contains(err.Error(), o.name+" during the deploy"):
		return refused, err
	case errors.As(err, new(*wire.InvalidTopologyException)): // the inbox has dropped the jar
		return failed, err
	case strings.Contains(err.Error(), "is not the leader"): // clients repeat the call, so it must have had no effect
		return failed, err
	}
	return uncertain, err
}

// A sighting is the answers to one read.
type sighting struct {
	summary
	marks
}

// read asks the leader for the topology's status and sizes, then for its conf, and then about its deploy.
func (o *owner) read() (seen sighting, err error) {
	if err := o.findLeader(); err != nil {
		return seen, err
	}
	if seen.summary, err = o.readSummary(); err != nil {
		return seen, err
	}
	o.changes.add("read: ok")
	o.note("read %+v", seen.summary)
	o.check(o.model.saw(seen.summary.fits))
	if seen.id == "" {
		return seen, nil
	}

	conf, err := o.GetTopologyConf(o.ctx, seen.id)
	if err != nil {
		return seen, err
	}
	o.check(json.Unmarshal([]byte(conf), &seen.marks))
	o.note("read %+v", seen.marks)
	o.check(o.model.saw(seen.marks.fits))
	if id, known := o.ids[seen.Submission]; known && id != seen.id {
		o.check(fmt.Errorf("its id was %s", id))
	}
	o.ids[seen.Submission] = seen.id
	return seen, o.readDeploy(seen)
}

func (o *owner) readSummary() (summary, error) {
	info, err := o.GetTopologyInfoByName(o.ctx, o.name)
	if errors.As(err, new(*wire.NotAliveException)) {
		return summary{}, nil
	} else if err != nil {
		return summary{}, err
	}
	s := summary{id: info.ID, status: info.Status}
	slots := map[string]bool{}
	for _, e := range info.Executors {
		slots[fmt.Sprint(e.Host, ":", e.Port)] = true
		if e.ComponentID == "count" {
			s.executors++
		}
	}
	s.workers = int32(len(slots))
	return s, nil
}

func (o *owner) note(format string, args ...any) {
	prefix := fmt.Sprintf("%s %s ", time.Now().Format("15:04:05.000"), o.node.Addr)
	o.history = append(o.history, prefix+fmt.Sprintf(format, args...))
}

// check reports the first answer that contradicts the model, with those that led up to it.
func (o *owner) check(contradiction error) {
	if contradiction == nil || o.broken {
		return
	}
	o.broken = true
	recent := o.history[max(0, len(o.history)-20):]
	o.t.Errorf("%s: the last answer is wrong: %v\n%s", o.name, contradiction, strings.Join(recent, "\n"))
}
