package leader

import (
	"context"
	"errors"
	"fmt"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// blobRights checks the blobs that a topology names. A caller must not have supervisors read, or the clean-up delete, a
// blob that it could not itself. Nor must it name one that supervisors would refuse the topology's owner. The contexts
// here act for the caller.
type blobRights struct {
	store *blobstore.Store
	storm conf.Map
	owner string
}

// checkMapped requires the right to read each of the keys, which are of topology.blobstore.map.
func (r blobRights) checkMapped(ctx context.Context, keys []string) error {
	return r.check(ctx, "named in topology.blobstore.map", keys, blobstore.Read)
}

// checkDependencies requires the right to read each artifact, and to write the dependencies that go when the topology does.
func (r blobRights) checkDependencies(ctx context.Context, code *wire.StormTopology) error {
	if err := r.check(ctx, "a dependency", code.DependencyArtifacts, blobstore.Read); err != nil {
		return err
	}
	return r.check(ctx, "a dependency", topology.OwnDependencies(code), blobstore.Write)
}

// check requires the right to read each key, and the further right.
func (r blobRights) check(ctx context.Context, role string, keys []string, further blobstore.Rights) error {
	for _, key := range keys {
		if err := blobstore.CheckKey(key); err != nil {
			return &topology.InvalidError{Msg: fmt.Sprintf("%v (%s)", err, role)}
		}
		record, err := r.store.GetFor(ctx, key, blobstore.Read)
		if errors.Is(err, blobstore.ErrNotFound) {
			return &topology.InvalidError{Msg: fmt.Sprintf("Key not found: %s (%s)", key, role)}
		}
		if err == nil {
			err = record.ACL.Permit(ctx, key, further)
		}
		if err != nil {
			return err
		}
		if err := r.checkOwner(record.ACL); err != nil {
			return &topology.InvalidError{Msg: fmt.Sprintf("supervisors would not fetch blob %q (%s): %v", key, role, err)}
		}
	}
	return nil
}

// checkOwner reads an ACL as a supervisor does: in order, and with no regard for admins.
func (r blobRights) checkOwner(acl blobstore.ACL) error {
	if !r.storm.Bool("storm.blobstore.acl.validation.enabled") {
		return nil
	}
	for _, a := range acl {
		if a.Rights&blobstore.Read != 0 && (!a.User || a.Name != nil && *a.Name == r.owner) {
			return nil
		}
		if a.Name == nil {
			return errors.New("they fail at an entry of its ACL that has no name and no right to read; give that entry an empty name")
		}
	}
	return fmt.Errorf("its ACL does not let the topology's owner, %s, read it", r.owner)
}
