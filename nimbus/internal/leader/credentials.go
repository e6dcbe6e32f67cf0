package leader

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Credentials keeps what topologies' workers log in with. None of it is in the bucket.
type Credentials struct {
	fence       *fence
	table       *Table
	state       *state.State
	storm       conf.Map
	issueTokens bool
	// due is raised when a topology may lack tokens.
	due loop.Signal
}

// Add merges credentials over those that a topology has. Unless owner is empty, it has to be the topology's.
func (c *Credentials) Add(id, owner string, added map[string]string) error {
	return c.merge(id, owner, func(map[string]string) map[string]string { return added })
}

// merge is Add for credentials that depend on those that the topology has.
func (c *Credentials) merge(id, owner string, added func(has map[string]string) map[string]string) error {
	return c.table.change(id, func(_ *entry, now *snapshot) error {
		if base := now.Base; owner != "" && owner != base.GetOwner() && owner != base.GetPrincipal() {
			return fmt.Errorf("%w: topology %s belongs to %s, not %s", auth.ErrDenied, base.Name, base.GetOwner(), owner)
		}
		if err := now.Defined(); err != nil {
			return err
		}
		has, err := c.state.Credentials(c.fence.ctx, id)
		if err != nil {
			return c.fence.checked(err)
		}
		ops, err := c.ops(&now.Topology, has.Creds, added(has.Creds))
		if err != nil || ops == nil {
			return c.fence.checked(err)
		}
		return c.fence.write(ops...)
	})
}

// renewTokens gives new worker tokens to the topologies that have none, as after a recovery, or whose tokens are half
// through their life. Then it waits until that is due again.
func (c *Credentials) renewTokens(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for _, e := range c.table.entries() {
		if e.now.Load().Definition != nil {
			group.Go(func() error { return ignoreNotAlive(c.Add(e.id, "", nil)) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	pause(ctx, c.due, c.interval())
	return nil
}

func (c *Credentials) interval() time.Duration {
	return max(seconds(c.storm, "nimbus.credential.renewers.freq.secs"), time.Second)
}

// ops returns what stores the merged credentials, with worker tokens that are fresh. It is nil if they are stored already.
func (c *Credentials) ops(t *topology.Topology, has, added map[string]string) (ops []coord.Op, err error) {
	merged := map[string]string{}
	maps.Copy(merged, has)
	maps.Copy(merged, added)
	for _, service := range state.TokenServices {
		if name := auth.TokenName(service); c.issueTokens {
			var keyOps []coord.Op
			if merged[name], keyOps, err = c.freshToken(t, service, has[name]); err != nil {
				return nil, err
			}
			ops = append(ops, keyOps...)
		}
	}
	if maps.Equal(merged, has) {
		return ops, nil
	}
	op, err := c.state.SetCredentials(c.fence.ctx, t, merged)
	return append(ops, op), err
}

// freshToken returns the token or a successor, and what stores the successor's key and deletes the keys that have
// expired. An old key stays until then, since workers take a while to pick up a new token.
func (c *Credentials) freshToken(t *topology.Topology, service wire.WorkerTokenServiceType, token string) (_ string, ops []coord.Op, err error) {
	keys, err := c.state.WorkerKeys(c.fence.ctx, service, t.ID)
	if err != nil {
		return "", nil, err
	}
	now := time.Now()
	var version int64
	for v, key := range keys {
		version = max(version, v+1)
		if key.ExpirationTimeMillis <= now.UnixMilli() {
			ops = append(ops, state.DeleteWorkerKey(service, t.ID, v))
		}
	}
	hours, _ := c.storm.Float("storm.worker.token.life.time.hours")
	life := time.Duration(cmp.Or(hours, 24) * float64(time.Hour))
	if info := auth.ReadToken(token); info != nil && keys[info.SecretVersion] != nil && info.ExpirationTimeMillis > now.Add(life/2).UnixMilli() {
		return token, ops, nil
	}
	token, key, err := auth.IssueToken(service, &wire.WorkerTokenInfo{
		UserName: t.Base.GetPrincipal(), TopologyId: t.ID, SecretVersion: version, ExpirationTimeMillis: now.Add(life).UnixMilli(),
	})
	if err != nil {
		return "", nil, err
	}
	add, err := c.state.AddWorkerKey(c.fence.ctx, service, t.ID, version, key, c.storm.String("storm.zookeeper.drpcACL"))
	return token, append(ops, add...), err
}
