package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// placeWait is how long a new version may go without any slot, for a reason other than a shortage.
const placeWait = 10 * time.Second

// Look is the leader looking at a deploy, which it does several times a second.
type Look struct {
	// Failure is why the new version has failed, and LastError what its code last reported.
	Failure, LastError string
	// SteadyUntil is until when all of its workers are known to have run steadily, or zero.
	SteadyUntil time.Time
	// Unplaced is why the scheduler has given it no slot, if it has tried.
	Unplaced string
	// Needs is how many slots it needs, if only Free are spare. Lacks, if set, puts the shortage in other terms.
	Needs, Free int
	Lacks       string

	// OldSlots is how many slots the old version has, and Stranded why it could not have them back, if so.
	OldSlots int
	Stranded string
	// OldHeld is set while a supervisor is fetching the old version, and would halt if it lost its assignment.
	OldHeld bool
}

func (e Look) apply(o *DeployOutcome, now time.Time) error {
	o.Since = cmp.Or(o.Since, now)
	named, standby := o.roles()
	switch phase := o.Deploy.Phase(); {
	case named.State.ended():
	case phase == topology.DeployFinishing || phase == topology.DeployRollingBack:
		o.awaitRemoval(standby, now)
	case standby.State.ended():
	case !named.State.resting() || !standby.State.resting(): // an older Nimbus has let a rebalance begin
		o.Since = time.Time{}
	case e.Failure != "":
		o.edit().LastError = e.LastError
		o.rollBack("The new version failed. "+e.Failure, now)
	case e.Unplaced != "" && e.Needs == 0 && now.Sub(o.Since) >= placeWait:
		o.rollBack("The new version got no slots. "+e.Unplaced, now)
	case phase == topology.DeployStarting:
		e.start(o, now)
	case phase == topology.DeployDraining:
		e.drain(o, now)
	default:
		e.prove(o, now)
	}
	return nil
}

func (e Look) start(o *DeployOutcome, now time.Time) {
	d := o.Deploy
	shortage := fmt.Sprintf("Too few slots are spare: the new version needs %d, and has found %d", e.Needs, e.Free)
	if e.Lacks != "" {
		shortage = "The new version does not fit beside the old one: " + e.Lacks
	}
	switch {
	case !e.SteadyUntil.IsZero():
		o.enter(topology.DeployDraining, now, "The new workers are steady. %s is deactivated, and drains for %s.", d.Old, seconds(d.WaitSecs))
	case e.Needs == 0:
	case e.Free+e.OldSlots == 0:
		o.rollBack(shortage+". The old version has none to give up", now)
	case e.Stranded != "":
		o.rollBack(shortage+". The old version cannot stop first, because "+e.Stranded, now)
	default:
		o.edit().StopFirst = true
		o.enter(topology.DeployDraining, now, "%s. So %s has to stop first. It is deactivated, and drains for %s.",
			shortage, d.Old, seconds(d.WaitSecs))
	}
}

func (e Look) drain(o *DeployOutcome, now time.Time) {
	if !o.waited(o.Deploy.WaitSecs, now) || e.OldHeld {
		return
	}
	d := o.edit()
	d.Switched = true
	text := "%s has the name now. The workers of %s stay for a probation of %s."
	if d.StopFirst {
		text = "%s has the name now, and starts in the slots of %s. Once its workers are steady, it is on probation for %s."
	}
	o.enter(topology.DeployProbation, now, text, d.New, d.Old, seconds(d.ProbationSecs))
}

// prove ends a probation once every new worker has been heard of after its end.
func (e Look) prove(o *DeployOutcome, now time.Time) {
	if e.SteadyUntil.IsZero() {
		return
	}
	o.Steady = cmp.Or(o.Steady, now)
	if e.SteadyUntil.Sub(o.Steady) >= seconds(o.Deploy.ProbationSecs) {
		o.Old.kill(0, now)
		o.enter(topology.DeployFinishing, now, "The new version has passed. %s is being removed.", o.Deploy.Old)
	}
}

func (o *DeployOutcome) awaitRemoval(loser *Outcome, now time.Time) {
	d := o.Deploy
	drained := d.Succeeded() || !d.Switched || o.waited(topology.MinDrainSecs, now)
	switch {
	case !drained, loser.State.Phase != Removed:
	case d.Succeeded():
		o.enter(topology.DeployDone, now, "%s has replaced %s.", d.New, d.Old)
	case d.StopFirst && d.Switched:
		o.enter(topology.DeployFailed, now, "%s has been removed, and %s is starting again.", d.New, d.Old)
	default:
		o.enter(topology.DeployFailed, now, "%s has been removed, and %s carries on.", d.New, d.Old)
	}
}

// waited reports whether the phase has lasted that long, and otherwise sets the timer.
func (o *DeployOutcome) waited(secs int32, now time.Time) bool {
	end := o.Since.Add(seconds(secs))
	if now.Before(end) {
		o.Timer = end
	}
	return !now.Before(end)
}

// apply makes Switch an event for the name of a deploy: it holds for whichever version serves from now on.
func (e Switch) apply(o *DeployOutcome, _ time.Time) error {
	d := o.edit()
	d.OldStatus = e.To
	d.NewStatus = e.To
	return nil
}

// apply makes Kill an event for the name of a deploy: it ends both versions.
func (e Kill) apply(o *DeployOutcome, now time.Time) error {
	named, _ := o.roles()
	named.kill(e.WaitSecs, now)
	return nil
}

// TurnBack is a client giving up the new version.
type TurnBack struct{ Reason string }

func (e TurnBack) apply(o *DeployOutcome, now time.Time) error {
	switch d := o.Deploy; {
	case d.Succeeded() || o.Old.State.ended():
		return fmt.Errorf("it is too late to turn back the deploy of %s: %s is being removed", d.New, d.Old)
	case d.Phase() != topology.DeployRollingBack && !o.New.State.ended():
		o.rollBack(e.Reason, now)
	}
	return nil
}

// refusal says why an action on one of a deploy's versions has to wait.
func refusal(action string, base *wire.StormBase, d *topology.Deploy) error {
	if base.Name != d.Name {
		return fmt.Errorf("cannot %s topology %s: it is the standby in the deploy of %s", action, base.Name, d.New)
	}
	return fmt.Errorf("cannot %s topology %s during the deploy of %s, whose phase is %q", action, base.Name, d.New, d.Phase())
}
