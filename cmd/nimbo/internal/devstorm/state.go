package devstorm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus"
)

// A directory's state is in state.db or in ZooKeeper, and moves by a recovery from the store into an emptied tree. The
// marker is written before a move to ZooKeeper and removed after a move back. So while it is absent state.db is current,
// and while it is present the store has everything, and either kind of start finishes an interrupted move.

// runDirs hold what is true only while the processes of one start live.
var runDirs = []string{"/assignments", "/workerbeats", wire.SupervisorsDir, wire.NimbusesDir, wire.LatchDir}

// InZooKeeper reports whether the directory was last used with Storm, so that its state file is out of date.
func (d Dir) InZooKeeper() bool {
	_, err := os.Stat(d.marker())
	return err == nil
}

// MoveToFile brings the state file up to date if the directory was last used with Storm. It needs no Java.
func MoveToFile(ctx context.Context, dir Dir, settings *conf.Settings, log *slog.Logger) error {
	if !dir.InZooKeeper() {
		return nil
	}
	file, err := coord.OpenEmbedded(dir.StateFile())
	if err != nil {
		return err
	}
	defer file.Close()
	if err := deleteChildren(ctx, file, "/"); err != nil {
		return err
	}
	store, err := blobstore.Open(settings, file, log)
	if err != nil {
		return err
	}
	if err := restore(ctx, store, file, log); err != nil {
		return err
	}
	return os.Remove(dir.marker())
}

// sameOwner is ZooKeeper under the state file's name. A recovery waits for a store's other owner to stop writing, which
// here it has done, since this process has the state file open.
type sameOwner struct {
	coord.Client
	location coord.Location
}

func (s sameOwner) Location() coord.Location { return s.location }

// moveToZooKeeper makes ZooKeeper hold the directory's state, ready for a new Nimbus and a new supervisor.
func moveToZooKeeper(ctx context.Context, dir Dir, settings *conf.Settings, file, zk coord.Client, log *slog.Logger) error {
	zk = sameOwner{zk, file.Location()}
	store, err := blobstore.Open(settings, zk, log)
	if err != nil {
		return err
	}
	if !dir.InZooKeeper() {
		if err := deleteChildren(ctx, zk, "/"); err != nil {
			return err
		}
		if err := checkMove(ctx, store, file, zk); err != nil {
			return err
		}
		if err := os.WriteFile(dir.marker(), []byte("The state is in storm/zookeeper, and state.db is out of date.\n"), 0o600); err != nil {
			return err
		}
	}
	return restore(ctx, store, zk, log)
}

// checkMove fails if a recovery would leave out a topology of the state file. An older Nimbo wrote no manifests.
func checkMove(ctx context.Context, store *blobstore.Store, file, zk coord.Client) error {
	ids, err := coord.List(ctx, file, wire.StormsDir)
	if err != nil || len(ids) == 0 {
		return err
	}
	plan, err := nimbus.Recover(ctx, store, zk, nimbus.RecoverOptions{TakeOver: true, DryRun: true})
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, t := range plan.Topologies {
		known[t.ID] = t.Outcome != "set aside"
	}
	for _, id := range ids {
		if !known[id] {
			return fmt.Errorf("topology %s would be lost, because an older Nimbo took it or it lacks a blob; run nimbo dev on this "+
				"directory once without --with-storm, and if `nimbo describe` then shows a missing blob, restore that or kill the topology", id)
		}
	}
	return nil
}

// restore makes the tree a pair with the store, with its topologies and without their assignments.
func restore(ctx context.Context, store *blobstore.Store, tree coord.Client, log *slog.Logger) error {
	if err := store.Pair(ctx); err != nil && !errors.Is(err, blobstore.ErrMismatch) {
		return err
	}
	result, err := nimbus.Recover(ctx, store, tree, nimbus.RecoverOptions{TakeOver: true})
	if err != nil {
		return fmt.Errorf("carry the state over: %w", err)
	}
	if result.Needed {
		log.Info("carried the state over", "blobs", result.Blobs)
	}
	for _, lost := range result.Lost {
		log.Warn("a blob is lost", "key", lost.Key, "problem", lost.Problem)
	}
	for _, t := range result.Topologies {
		if t.Outcome == "set aside" {
			log.Warn("a topology is set aside", "topology", t.ID, "reason", t.Reason)
		}
	}
	for _, dir := range runDirs {
		if err := deleteChildren(ctx, tree, dir); err != nil {
			return err
		}
	}
	return nil
}

func deleteChildren(ctx context.Context, tree coord.Client, dir string) error {
	names, err := coord.List(ctx, tree, dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := coord.DeleteTree(ctx, tree, path.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
