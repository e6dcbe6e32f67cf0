package leader

import (
	"fmt"
	"maps"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/lifecycle"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// A claim is the id and name that a submission has reserved. If it is to replace a topology, the name is a standby's.
type claim struct {
	id, name string
	replaces *topology.Topology
	options  *topology.DeployOptions
}

// claim reserves the submission's name or, if that is taken and the submission may replace its holder, a standby's.
func (s *Submissions) claim(caller auth.Caller, sub Submission) (c claim, err error) {
	if id, ok := s.reserve(sub.Name, sub.Name); ok {
		return claim{id: id, name: sub.Name}, nil
	}
	taken := &AlreadyAliveError{sub.Name}
	if c.replaces, err = s.table.ByName(s.fence.ctx, sub.Name); err != nil { // it is only being submitted
		return c, taken
	}
	if c.options = sub.Deploy; c.options == nil {
		c.options, err = topology.ReadDeployOptions(sub.ConfJSON, c.replaces)
	}
	if err != nil {
		return c, err
	} else if c.options == nil {
		return c, taken
	}
	if err := s.parts.Policy.Authorize(s.fence.ctx, caller, "killTopology", auth.TopologyUsers, c.replaces); err != nil {
		return c, fmt.Errorf("%w, which it takes to replace it", err)
	}
	if _, err := s.newDeploy(caller, c, c.replaces, wire.TopologyStatus_ACTIVE); err != nil { // before any work is done
		return c, err
	}
	c.name = sub.Name + topology.StandbySuffix
	for n := 2; ; n++ {
		if id, ok := s.reserve(sub.Name, c.name); ok {
			c.id = id
			return c, nil
		}
		c.name = fmt.Sprintf("%s%s%d", sub.Name, topology.StandbySuffix, n)
	}
}

func (s *Submissions) newDeploy(caller auth.Caller, c claim, old *topology.Topology, status wire.TopologyStatus) (*topology.Deploy, error) {
	d, err := lifecycle.NewDeploy(old, c.id, c.name, status, time.Now())
	if err != nil {
		return nil, &topology.InvalidError{Msg: err.Error()} // the only exception whose words Storm's client shows
	}
	d.DeployOptions = *c.options
	d.User = caller.User
	d.Generation = s.fence.generation
	return d, nil
}

// standBy makes a new topology the standby of the one that it is to replace, if any, which keeps other deploys and
// rebalances off that one. Unless the new topology is then committed, the caller has to call undo.
func (s *Submissions) standBy(caller auth.Caller, c claim, t *snapshot) (undo func(), err error) {
	if c.replaces == nil {
		return func() {}, nil
	}
	var before *topology.Deploy
	err = s.table.change(c.replaces.ID, func(_ *entry, old *snapshot) (err error) {
		if old.Base.Name != c.replaces.Base.Name { // another deploy has renamed it meanwhile
			return &AlreadyAliveError{c.replaces.Base.Name}
		}
		before = old.Deploy
		old.Deploy, err = s.newDeploy(caller, c, &old.Topology, t.Base.Status)
		t.Deploy = old.Deploy
		return err
	})
	if topology.IsNotAlive(err) {
		return nil, &topology.InvalidError{Msg: fmt.Sprintf("topology %s was removed while it was being replaced; submit again", c.replaces.ID)}
	}
	t.Base.Name = c.name
	t.Base.Status = wire.TopologyStatus_INACTIVE
	return func() {
		_ = s.table.change(c.replaces.ID, func(_ *entry, old *snapshot) error { // it may have been removed
			old.Deploy = before
			return nil
		})
	}, err
}

// inheritedCredentials returns the submitted credentials over those of the version that is being replaced, if one user
// has submitted both. Worker tokens are for one topology only.
func (s *Submissions) inheritedCredentials(t *topology.Topology, submitted map[string]string) (map[string]string, error) {
	if t.Deploy == nil {
		return submitted, nil
	}
	old := s.table.find(t.Deploy.Old)
	if old == nil || old.now.Load().Base.GetPrincipal() != t.Base.GetPrincipal() {
		return submitted, nil
	}
	has, err := s.parts.State.Credentials(s.fence.ctx, old.id)
	if err != nil {
		return nil, err
	}
	merged := map[string]string{}
	maps.Copy(merged, has.Creds)
	for _, service := range state.TokenServices {
		delete(merged, auth.TokenName(service))
	}
	maps.Copy(merged, submitted)
	return merged, nil
}
