package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/crashpoint"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/schedule"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// errorWait bounds the search for a failed version's last error, which delays the rollback.
	errorWait = time.Second
	// maxLastError is in characters. The top of a stack trace says what went wrong.
	maxLastError = 2000
)

var errParked = errors.New("a new version has its slots")

// addDeploy tells the scheduler what a topology's deploy asks of it. All is the topologies at the same moment.
func addDeploy(t *schedule.Topology, all map[*entry]*snapshot) {
	d := t.Deploy
	if d == nil {
		return
	}
	t.Deploying = d.UnderWay() || d.Reason != "" && t.Assignment == nil
	t.Standby = d.UnderWay() && t.ID == d.New && !d.Switched
	if !d.Parks(t.ID) {
		return
	}
	// The round that finds the new version's slots free has to find the old version waiting for them.
	for e := range all {
		if e.id == d.New {
			t.Hold = errParked
		}
	}
}

// look gathers what the next step of a deploy depends on.
func (ds *Deploys) look(ctx context.Context, d *topology.Deploy) (look lifecycle.Look) {
	oldEntry, newEntry := ds.table.find(d.Old), ds.table.find(d.New)
	if oldEntry == nil || newEntry == nil || d.Reason != "" {
		return look
	}
	old, trial := oldEntry.now.Load(), newEntry.now.Load()
	evidence := ds.health.evidence(newEntry, trial)
	look.Failure, look.SteadyUntil = report.Trial(evidence)
	if look.Failure != "" {
		look.LastError = ds.lastError(ctx, &trial.Topology)
	}
	if len(evidence.Workers) == 0 && !evidence.Waiting {
		look.Unplaced = trial.SchedStatus
		look.Needs = trial.short.Needs
		look.Free = trial.short.Free
		look.Lacks = trial.short.Reason
	}
	if look.Needs > 0 {
		look.OldSlots = len(old.Assignment.Workers())
		look.Stranded = ds.stranded(old)
	}
	look.OldHeld = d.StopFirst && d.Phase() == topology.DeployDraining && ds.table.delivery.withdraw(d.Old)
	return look
}

// stranded returns why a topology that gave up its slots could not have them back, or "".
func (ds *Deploys) stranded(t *snapshot) string {
	if t.lacksBlobs() && t.Assignment != nil {
		return "it lacks blobs, and could not be started again"
	}
	supervisors := ds.table.supervisors.all()
	for node, host := range nodesOf(t.Assignment) {
		if supervisors[node] == nil || ds.scheduler.Drained(host) {
			return fmt.Sprintf("it has a worker on %s, where none can be started", host)
		}
	}
	return ""
}

// lastError returns the newest error that a topology's components have reported, or "" if there is none to be had.
func (ds *Deploys) lastError(ctx context.Context, t *topology.Topology) string {
	ctx, cancel := context.WithTimeout(ctx, errorWait)
	defer cancel()
	reports := ds.changes.state.Reports()
	defer reports.Close()
	errs, _ := reports.LastErrors(ctx, t)
	text := ""
	newest := int32(-1)
	for component, info := range errs {
		if info.ErrorTimeSecs > newest {
			newest = info.ErrorTimeSecs
			text = component + ": " + info.Error
		}
	}
	return strings.TrimSpace(fmt.Sprintf("%.*s", maxLastError, text))
}

// step applies an event to a deploy, and stores the outcome in one transaction. It is errNoDeploy after the deploy's end.
func (ds *Deploys) step(r *rollout, event lifecycle.DeployEvent) (o lifecycle.DeployOutcome, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.deploy.Load()
	if !before.UnderWay() {
		return o, errNoDeploy
	}
	err = ds.table.changeBoth(before.Old, before.New, func(old, trial *revision) (bool, error) {
		state := lifecycle.Rollout{Deploy: before, Old: old.lifecycle(), New: trial.lifecycle(), Since: r.since, Steady: r.steady}
		if o, err = lifecycle.StepDeploy(state, event, time.Now()); err != nil {
			return false, err
		}
		_, own := event.(lifecycle.Look)
		return ds.store(before, o, old, trial, !own)
	})
	if err != nil {
		return o, err
	}
	r.since = o.Since
	r.steady = o.Steady
	r.deploy.Store(o.Deploy)
	if o.Deploy != before {
		ds.changes.manifests.behind.Raise()
	}
	for _, step := range o.Deploy.Steps[len(before.Steps):] {
		ds.entered(o.Deploy, step)
	}
	return o, nil
}

// store gives the versions their outcomes and writes them. It reports whether anything has changed.
func (ds *Deploys) store(before *topology.Deploy, o lifecycle.DeployOutcome, old, trial *revision, commanded bool) (bool, error) {
	var ops []coord.Op
	var killed []*snapshot
	outcomes := map[*revision]lifecycle.Outcome{old: o.Old, trial: o.New}
	delete(outcomes, nil)
	for version, outcome := range outcomes {
		version.next.commanded = version.next.commanded || commanded
		version.next.Deploy = o.Deploy
		more, err := ds.opsOf(version.next, outcome, o.Deploy != before, trial != nil)
		if err != nil {
			return false, err
		}
		ops = append(ops, more...)
		if outcome.Writes&lifecycle.WriteHistory != 0 {
			killed = append(killed, version.next)
		}
	}
	if err := ds.changes.write(ops, killed...); err != nil {
		return false, err
	}
	for version, outcome := range outcomes {
		if !outcome.Timer.IsZero() {
			ds.changes.setTimer(version.entry, outcome.Timer)
		}
	}
	return ops != nil, nil
}

// opsOf returns what stores one version's outcome.
func (ds *Deploys) opsOf(next *snapshot, outcome lifecycle.Outcome, deployChanged, trialLives bool) ([]coord.Op, error) {
	ctx, state := ds.fence.ctx, ds.changes.state
	ops, err := ds.changes.adopt(next, outcome)
	var deploy, unassign []coord.Op
	var deployErr, unassignErr error
	if deployChanged {
		deploy, deployErr = state.SetDeploy(ctx, next.Deploy, next.ID)
	}
	if trialLives && next.Deploy.Parks(next.ID) && next.Assignment != nil {
		next.Assignment = nil
		unassign, unassignErr = state.Unassign(ctx, next.ID)
	}
	return append(append(ops, deploy...), unassign...), ds.fence.checked(errors.Join(err, deployErr, unassignErr))
}

// entered follows the write of each phase.
func (ds *Deploys) entered(d *topology.Deploy, step topology.DeployStep) {
	level := slog.LevelInfo
	if step.Phase == topology.DeployRollingBack {
		level = slog.LevelWarn
	}
	ds.fence.log.Log(ds.fence.ctx, level, "deploy", "name", d.Name, "topology", d.New, "phase", step.Phase, "detail", step.Text)
	crashpoint.At("deploy." + strings.ReplaceAll(string(step.Phase), " ", "-"))
}
