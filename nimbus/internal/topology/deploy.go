package topology

import (
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// DeployPhase is how far a deploy has come.
type DeployPhase string

// The phases.
const (
	// DeployStarting waits for the new version's workers to be steady. The old version serves.
	DeployStarting DeployPhase = "starting"
	// DeployDraining has the spouts of both versions stopped.
	DeployDraining DeployPhase = "draining"
	// DeployProbation has the new version serve under the name, and keeps the old one to go back to.
	DeployProbation DeployPhase = "probation"
	// DeployFinishing waits for the old version to be removed.
	DeployFinishing DeployPhase = "finishing"
	// DeployRollingBack waits for the new version to be removed.
	DeployRollingBack DeployPhase = "rolling back"
	DeployDone        DeployPhase = "done"
	DeployFailed      DeployPhase = "failed"
)

// StandbySuffix follows the name in that of a standby. A number follows it in turn if the result is taken.
const StandbySuffix = "-standby"

// A Deploy replaces one running version of a name with another. It is never modified: a change makes a new one.
// docs/storage-format.md describes its encoding.
type Deploy struct {
	Name string `json:"name"`
	// Standby is the name of whichever version does not serve. A Java Nimbus needs names to be unique.
	Standby string `json:"standby"`
	Old     string `json:"old"`
	New     string `json:"new"`
	// OldStatus and NewStatus are what each version has while it serves: ACTIVE or INACTIVE.
	OldStatus wire.TopologyStatus `json:"old_status"`
	NewStatus wire.TopologyStatus `json:"new_status"`

	DeployOptions
	User string `json:"user,omitempty"`
	// Generation is the store's. A recovery ends every deploy.
	Generation int64 `json:"generation"`

	// Steps has each phase so far, and is never empty.
	Steps []DeployStep `json:"steps"`
	// StopFirst is set once too few slots have proved spare, so that the old version gives up its own.
	StopFirst bool `json:"stop_first,omitempty"`
	// Switched is set once the new version has had the name.
	Switched bool `json:"switched,omitempty"`
	// Reason is why it is rolling back or has failed.
	Reason string `json:"reason,omitempty"`
	// LastError is what the new version's code last reported before that. Only those who may read the topology may see it.
	LastError string `json:"last_error,omitempty"`
}

// DeployOptions is what a client chooses of a deploy.
type DeployOptions struct {
	// Ticket lets the command that caused the deploy find it.
	Ticket        string `json:"ticket,omitempty"`
	WaitSecs      int32  `json:"wait_secs"`
	ProbationSecs int32  `json:"probation_secs"`
}

// DeployStep is the beginning of a phase.
type DeployStep struct {
	Phase DeployPhase `json:"phase"`
	Time  time.Time   `json:"time"`
	// Text says what happens in it, as a sentence that anybody may see.
	Text string `json:"text"`
}

// Concerns reports whether a decoded deploy is whole, and has the topology with the id as a version.
func (d *Deploy) Concerns(id string) bool {
	return len(d.Steps) > 0 && d.Name != "" && d.Old != d.New && (id == d.Old || id == d.New)
}

// Step returns the latest step.
func (d *Deploy) Step() DeployStep { return d.Steps[len(d.Steps)-1] }

// Phase returns that of the latest step.
func (d *Deploy) Phase() DeployPhase { return d.Step().Phase }

// UnderWay reports whether there is a deploy, and it has not ended.
func (d *Deploy) UnderWay() bool {
	return d != nil && d.Phase() != DeployDone && d.Phase() != DeployFailed
}

// Succeeded reports whether the new version is there to stay.
func (d *Deploy) Succeeded() bool { return d.Phase() == DeployFinishing || d.Phase() == DeployDone }

// Parks reports whether the topology with the id has given its slots to the new version. The Deploy may be nil.
func (d *Deploy) Parks(id string) bool {
	return d.UnderWay() && d.StopFirst && d.Switched && id == d.Old
}

// restingBase returns the StormBase that one of the versions would have on its own. The Deploy may be nil.
func (d *Deploy) restingBase(t *Topology) *wire.StormBase {
	if d == nil {
		return t.Base
	}
	base := *t.Base
	base.Name = d.Name
	switch {
	case !d.UnderWay(), base.Status != wire.TopologyStatus_ACTIVE && base.Status != wire.TopologyStatus_INACTIVE:
	case t.ID == d.New:
		base.Status = d.NewStatus
	default:
		base.Status = d.OldStatus
	}
	return &base
}
