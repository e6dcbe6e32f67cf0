package state

import (
	"context"
	"strconv"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// WorkerKeys returns the keys that verify a topology's tokens for a service, by version.
func (s *State) WorkerKeys(ctx context.Context, service wire.WorkerTokenServiceType, id string) (map[int64]*wire.PrivateWorkerKey, error) {
	named, err := readDir[wire.PrivateWorkerKey](ctx, s, keysDir(service)+"/"+id)
	keys := map[int64]*wire.PrivateWorkerKey{}
	for name, key := range named {
		if version, err := strconv.ParseInt(name, 10, 64); err == nil {
			keys[version] = key
		}
	}
	return keys, err
}

// NimbusKey returns the key of a live topology's token for Nimbus, or nil. The id comes from a caller who has not
// logged in.
func (s *State) NimbusKey(ctx context.Context, id string, version int64) *wire.PrivateWorkerKey {
	if !coord.ValidName(id) || s.zk.Sync(ctx) != nil {
		return nil
	}
	if _, err := s.zk.Get(ctx, stormsDir+"/"+id); err != nil { // keys outlast their topology until the next clean-up
		return nil
	}
	name := strconv.FormatInt(version, 10)
	keys, _ := readNamed[wire.PrivateWorkerKey](ctx, s, keysDir(wire.WorkerTokenServiceType_NIMBUS)+"/"+id, name)
	return keys[name]
}

// AddWorkerKey returns what stores the key of a token. DRPC servers log in to ZooKeeper as drpcIdentity.
func (s *State) AddWorkerKey(ctx context.Context, service wire.WorkerTokenServiceType, id string, version int64, key *wire.PrivateWorkerKey, drpcIdentity string) ([]coord.Op, error) {
	reader := ""
	if service == wire.WorkerTokenServiceType_DRPC {
		reader = drpcIdentity
	}
	return s.encodeIn(ctx, keysDir(service)+"/"+id, strconv.FormatInt(version, 10), key, reader)
}

// DeleteWorkerKey returns what deletes the key of a token.
func DeleteWorkerKey(service wire.WorkerTokenServiceType, id string, version int64) coord.Op {
	return coord.Delete(keysDir(service)+"/"+id+"/"+strconv.FormatInt(version, 10), coord.AnyVersion)
}
