// Package reset deletes Nimbo's nodes from ZooKeeper after the bucket has been lost, so that a new store can be made.
package reset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/coord"
)

const (
	root       = "/nimbo"
	storePath  = root + "/store"
	headPath   = root + "/head"
	blobsDir   = root + "/blobs"
	membersDir = root + "/members"
)

// ErrEmptyBucket marks the mismatch in which the bucket answers, and has no trace of any store.
var ErrEmptyBucket = errors.New("the bucket is empty")

// Store is the part of a blobstore.Store that judges the bucket.
type Store interface {
	Identify(ctx context.Context) (id string, err error)
}

// Result is what a reset removed, or would remove.
type Result struct {
	// Needed is false if ZooKeeper had nothing of Nimbo's.
	Needed bool `json:"needed"`
	Blobs  int  `json:"blobs"`
}

// Run deletes Nimbo's nodes, if the bucket is empty and no Nimbus runs. If it is interrupted, run it again.
func Run(ctx context.Context, store Store, zk coord.Client, dryRun bool) (Result, error) {
	_, verdict := store.Identify(ctx)
	if verdict != nil && !errors.Is(verdict, ErrEmptyBucket) {
		return Result{}, fmt.Errorf("a reset needs nimbo.store.url to name a bucket that answers and is empty: %w", verdict)
	}
	names, err := zk.Children(ctx, root)
	if errors.Is(err, coord.ErrNoNode) {
		return Result{}, nil
	} else if err != nil {
		return Result{}, err
	}
	if verdict == nil && slices.Contains(names, "store") {
		return Result{}, errors.New("the bucket holds this store, so there is nothing to reset")
	}
	members, err := coord.List(ctx, zk, membersDir)
	if err != nil {
		return Result{}, err
	} else if len(members) > 0 {
		return Result{}, fmt.Errorf("stop every Nimbus first; ZooKeeper still has the sessions of %s", strings.Join(members, ", "))
	}
	blobs, err := coord.List(ctx, zk, blobsDir)
	if err == nil && !dryRun {
		err = remove(ctx, zk, names)
	}
	return Result{Needed: true, Blobs: len(blobs)}, err
}

// remove deletes the store's node first, so that nobody takes the remaining keys for all of them. It deletes the head
// last, since no new store is made while there is one.
func remove(ctx context.Context, zk coord.Client, names []string) error {
	if err := coord.DeleteTree(ctx, zk, storePath); err != nil {
		return err
	}
	var last []coord.Op
	for _, name := range names {
		if path := root + "/" + name; path == headPath {
			last = append(last, coord.Delete(path, coord.AnyVersion))
		} else if path == storePath {
			continue
		} else if err := coord.DeleteTree(ctx, zk, path); err != nil {
			return err
		}
	}
	return zk.Multi(ctx, append(last, coord.Delete(root, coord.AnyVersion))...)
}
