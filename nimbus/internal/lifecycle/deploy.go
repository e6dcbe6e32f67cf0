package lifecycle

import (
	"fmt"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A deploy is two topologies and a phase. The phase decides which of them has the name and whose spouts run, and each
// step puts both into that shape. So it does not matter what an earlier leader left half done, or an older Nimbus changed.
//
// One version's spouts are activated only when the other's have been deactivated for topology.MinDrainSecs, which gives
// workers time to notice.

// Rollout is a deploy that is under way. StepDeploy never modifies what it points at.
type Rollout struct {
	Deploy *topology.Deploy
	// Old and New have the phase Removed, and no StormBase, once they are gone.
	Old, New State
	// Since is when this leader first saw the phase stored, and Steady when it first saw the new workers steady in it.
	// Neither is stored, so a new leader starts each wait again.
	Since, Steady time.Time
}

// DeployOutcome is what an event leads to. The deploy and the writes of both versions are stored in one transaction.
type DeployOutcome struct {
	Deploy        *topology.Deploy // the same pointer if it has not changed
	Old, New      Outcome
	Since, Steady time.Time
	// Timer, unless it is zero, is when a wait ends.
	Timer time.Time
}

// A DeployEvent is something that happens to a deploy.
type DeployEvent interface {
	apply(o *DeployOutcome, now time.Time) error
}

// StepDeploy returns the outcome of an event, or why the event is refused.
func StepDeploy(r Rollout, event DeployEvent, now time.Time) (DeployOutcome, error) {
	o := DeployOutcome{Deploy: r.Deploy, Old: Outcome{State: r.Old}, New: Outcome{State: r.New}, Since: r.Since, Steady: r.Steady}
	if err := event.apply(&o, now); err != nil {
		return DeployOutcome{}, err
	}
	o.followKills(now)
	o.arrange()
	return o, nil
}

// NewDeploy returns the deploy that replaces a running topology with the one that has the id, or why there can be none.
// The new version is to have the status, unless the running one has been deactivated.
func NewDeploy(old *topology.Topology, id, standby string, status wire.TopologyStatus, now time.Time) (*topology.Deploy, error) {
	if err := (State{Base: old.Base, Deploy: old.Deploy}).checkSteady("replace"); err != nil {
		return nil, err
	}
	if old.Base.Status == wire.TopologyStatus_INACTIVE {
		status = wire.TopologyStatus_INACTIVE
	}
	text := fmt.Sprintf("%s is starting on spare slots, inactive, while %s goes on.", id, old.ID)
	return &topology.Deploy{
		Name: old.Base.Name, Standby: standby, Old: old.ID, New: id, OldStatus: old.Base.Status, NewStatus: status,
		Steps: []topology.DeployStep{{Phase: topology.DeployStarting, Time: now.UTC(), Text: text}},
	}, nil
}

// edit returns a copy of the deploy that takes its place.
func (o *DeployOutcome) edit() *topology.Deploy {
	o.Deploy = new(*o.Deploy)
	return o.Deploy
}

func (o *DeployOutcome) enter(phase topology.DeployPhase, now time.Time, format string, args ...any) {
	d := o.edit()
	d.Steps = append(slices.Clip(d.Steps), topology.DeployStep{Phase: phase, Time: now.UTC(), Text: fmt.Sprintf(format, args...)})
	o.Since = time.Time{}
	o.Steady = time.Time{}
}

// roles returns the version that has the name, and the other.
func (o *DeployOutcome) roles() (named, standby *Outcome) {
	if phase := o.Deploy.Phase(); phase == topology.DeployProbation || o.Deploy.Succeeded() {
		return &o.New, &o.Old
	}
	return &o.Old, &o.New
}

// followKills ends a deploy whose name has been killed, and cuts short one whose standby has.
func (o *DeployOutcome) followKills(now time.Time) {
	named, standby := o.roles()
	switch phase := o.Deploy.Phase(); {
	case !o.Deploy.UnderWay():
	case named.State.ended() && o.Deploy.Succeeded():
		o.enter(topology.DeployDone, now, "%s has replaced %s, and has been killed since.", o.Deploy.New, o.Deploy.Old)
	case named.State.ended():
		standby.kill(0, now)
		o.edit().Reason = "The topology was killed"
		o.enter(topology.DeployFailed, now, "The topology was killed, which ends both versions.")
	case !standby.State.ended():
	case phase == topology.DeployProbation:
		o.enter(topology.DeployFinishing, now, "%s was killed, which ends the probation.", o.Deploy.Old)
	case phase == topology.DeployStarting, phase == topology.DeployDraining:
		o.rollBack("The new version was killed", now)
	}
}

func (o *DeployOutcome) rollBack(reason string, now time.Time) {
	wait := int32(0)
	if o.Deploy.Switched {
		wait = topology.MinDrainSecs
	}
	o.New.kill(wait, now)
	o.edit().Reason = reason
	o.enter(topology.DeployRollingBack, now, "%s. Going back to %s.", reason, o.Deploy.Old)
}

// arrange gives each version the name and status that the phase calls for.
func (o *DeployOutcome) arrange() {
	d := o.Deploy
	named, standby := o.roles()
	status := d.OldStatus
	switch phase := d.Phase(); {
	case phase == topology.DeployFailed && o.Old.State.ended(): // both have been killed, and keep the names that they had
		return
	case phase == topology.DeployDraining, phase == topology.DeployRollingBack && d.Switched:
		status = wire.TopologyStatus_INACTIVE
	case named == &o.New:
		status = d.NewStatus
	}
	named.set(d.Name, status)
	standby.set(d.Standby, wire.TopologyStatus_INACTIVE)
}

// set leaves the status of a version that is being killed or rebalanced.
func (o *Outcome) set(name string, status wire.TopologyStatus) {
	if o.State.Phase == Removed {
		return
	}
	base := *o.State.Base
	base.Name = name
	if o.State.resting() {
		base.Status = status
	}
	if base.Name != o.State.Base.Name || base.Status != o.State.Base.Status {
		o.State.Base = &base
		o.Writes |= WriteBase
	}
}

func (o *Outcome) kill(waitSecs int32, now time.Time) {
	if o.State.Phase == Removed {
		return
	}
	if killed, _ := (Kill{WaitSecs: waitSecs}).step(o.State, now); killed.Writes != 0 { // a kill is never refused
		*o = killed
	}
}

func (s State) ended() bool { return s.Phase == Removed || s.Base.Status == wire.TopologyStatus_KILLED }
