package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// AddCredentials merges credentials over those that a topology has. Unless owner is empty, it has to be the topology's.
func (t *Term) AddCredentials(id, owner string, added map[string]string) error {
	return t.change(id, func(_ *live, next *topology.Topology) error {
		if base := next.Base; owner != "" && owner != base.GetOwner() && owner != base.GetPrincipal() {
			return fmt.Errorf("%w: topology %s belongs to %s, not %s", auth.ErrDenied, base.Name, base.GetOwner(), owner)
		}
		if err := next.Defined(); err != nil {
			return err
		}
		stored, err := t.State.Credentials(t.ctx, id)
		if err != nil {
			return err
		}
		ops, err := t.credentialOps(next, stored.Creds, added)
		if err != nil || ops == nil {
			return err
		}
		return t.write(ops...)
	})
}

// renewTokens gives new worker tokens to the topologies whose tokens are half through their life.
func (t *Term) renewTokens(context.Context) (failures error) {
	for _, top := range t.snapshot() {
		if top.Definition == nil {
			continue
		}
		if err := t.AddCredentials(top.ID, "", nil); !topology.IsNotAlive(err) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// credentialOps returns what stores the merged credentials, with worker tokens that are fresh. It is nil if they are
// stored already.
func (t *Term) credentialOps(of *topology.Topology, stored, added map[string]string) (ops []coord.Op, err error) {
	merged := map[string]string{}
	maps.Copy(merged, stored)
	maps.Copy(merged, added)
	for _, service := range state.TokenServices {
		if name := auth.TokenName(service); t.IssueTokens {
			var keyOps []coord.Op
			if merged[name], keyOps, err = t.freshToken(of, service, stored[name]); err != nil {
				return nil, err
			}
			ops = append(ops, keyOps...)
		}
	}
	if maps.Equal(merged, stored) {
		return ops, nil
	}
	op, err := t.encode(state.CredentialsDir+"/"+of.ID, &wire.Credentials{Creds: merged})
	return append(ops, op.Grant(coord.DigestIdentity(of.Definition.ZooKeeperPayload()), coord.ReadOnly)), err
}

// freshToken returns the token or a successor, and what stores the successor's key and deletes the keys that have
// expired. An old key stays until then, since workers take a while to pick up a new token.
func (t *Term) freshToken(of *topology.Topology, service wire.WorkerTokenServiceType, token string) (_ string, ops []coord.Op, err error) {
	dir := state.KeysDir(service) + "/" + of.ID
	keys, err := t.State.WorkerKeys(t.ctx, service, of.ID)
	if err != nil {
		return "", nil, err
	}
	now, version := time.Now(), int64(0)
	for v, key := range keys {
		if version = max(version, v+1); key.ExpirationTimeMillis <= now.UnixMilli() {
			ops = append(ops, coord.Delete(dir+"/"+strconv.FormatInt(v, 10), coord.AnyVersion))
		}
	}
	hours, _ := t.Settings.Storm.Float("storm.worker.token.life.time.hours")
	life := time.Duration(cmp.Or(hours, 24) * float64(time.Hour))
	if info := auth.ReadToken(token); info != nil && keys[info.SecretVersion] != nil && info.ExpirationTimeMillis > now.Add(life/2).UnixMilli() {
		return token, ops, nil
	}
	token, key, err := auth.IssueToken(service, &wire.WorkerTokenInfo{
		UserName: of.Base.GetPrincipal(), TopologyId: of.ID, SecretVersion: version, ExpirationTimeMillis: now.Add(life).UnixMilli(),
	})
	if err != nil {
		return "", nil, err
	}
	makeDir, err := t.put(dir, nil)
	if err != nil {
		return "", nil, err
	}
	store, err := t.encode(dir+"/"+strconv.FormatInt(version, 10), key)
	if service == wire.WorkerTokenServiceType_DRPC {
		store = store.Grant(t.Settings.Storm.String("storm.zookeeper.drpcACL"), coord.ReadOnly)
	}
	return token, append(ops, makeDir, store), err
}
