package dashboard

import (
	"context"

	"github.com/nimbo-project/nimbo/internal/hint"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// deployView is what anybody may see of a deploy. The pages have no login, so it leaves out the LastError, which is
// the topology's own text, and the Ticket, which is the caller's.
type deployView struct {
	Phase    topology.DeployPhase
	UnderWay bool
	// IsNew says which of the versions the page or card is about.
	IsNew        bool
	Steps        []topology.DeployStep
	User, Reason string
	// Versions is for a topology's own page.
	Versions []deployVersion
	// TurnBack is a command, while the deploy can be turned back.
	TurnBack string
}

type deployVersion struct {
	Role, ID string
	This     bool
	// Ended has no page. Name and Health are empty for it, and for one that cannot be looked up.
	Ended  bool
	Name   string
	Health topology.HealthState
}

// deployOf returns nil for a topology that no deploy has touched.
func deployOf(t *topology.Topology) *deployView {
	d := t.Deploy
	if d == nil {
		return nil
	}
	view := &deployView{Phase: d.Phase(), UnderWay: d.UnderWay(), IsNew: t.ID == d.New, Steps: d.Steps, User: d.User, Reason: d.Reason}
	switch d.Phase() {
	case topology.DeployStarting, topology.DeployDraining, topology.DeployProbation:
		view.TurnBack = hint.Command("rollback", d.Name)
	}
	return view
}

// versionsOf describes both versions of a topology's deploy.
func (d *dashboard) versionsOf(ctx context.Context, t *topology.Topology) []deployVersion {
	versions := []deployVersion{{Role: "Old version", ID: t.Deploy.Old}, {Role: "New version", ID: t.Deploy.New}}
	for i := range versions {
		v := &versions[i]
		v.This = v.ID == t.ID
		found := t
		if !v.This {
			var err error
			if found, err = d.source.Topologies().ByID(ctx, v.ID); err != nil {
				v.Ended = topology.IsNotAlive(err)
				continue
			}
		}
		v.Name = found.Base.Name
		v.Health = stateOf(found)
	}
	return versions
}
