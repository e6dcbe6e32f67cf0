package client

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// BlobInfo describes a blob.
type BlobInfo struct {
	Key string
	// Version changes with the content. Versions have no order.
	Version int64
	ACL     ACL
	// ReplicationFactor is the number of copies asked for, or zero for the cluster's default.
	ReplicationFactor int
}

// Stat describes the blob, or fails with [ErrNotFound].
func (c *Client) Stat(ctx context.Context, key string) (BlobInfo, error) {
	var meta *wire.ReadableBlobMeta
	err := c.call(ctx, func(nimbus *conn) (err error) {
		meta, err = nimbus.GetBlobMeta(ctx, key)
		return err
	})
	if err != nil {
		return BlobInfo{}, about("stat", key, err)
	}
	return BlobInfo{
		Key:               key,
		Version:           meta.Version,
		ACL:               aclFromWire(meta.Settable.Acl),
		ReplicationFactor: max(int(meta.Settable.GetReplicationFactor()), 0),
	}, nil
}

// List returns the keys of the blobs, sorted. A Nimbo leaves out those that the caller may not read.
func (c *Client) List(ctx context.Context) ([]string, error) {
	var keys []string
	err := c.call(ctx, func(nimbus *conn) error {
		keys = keys[:0]
		for session := ""; ; {
			page, err := nimbus.ListBlobs(ctx, session)
			if err != nil || len(page.Keys) == 0 {
				return err
			}
			keys, session = append(keys, page.Keys...), page.Session
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list blobs: %w", err)
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// Delete removes the blob. It can fail with [ErrNotFound], [ErrInUse] or [ErrUnconfirmed].
func (c *Client) Delete(ctx context.Context, key string) error {
	return about("delete", key, c.callOnce(ctx, func(nimbus *conn) error { return nimbus.DeleteBlob(ctx, key) }))
}

// SetACL replaces the blob's ACL, or fails with [ErrNotFound]. It keeps the replication factor by reading it and writing
// it back, so it can undo a simultaneous [Client.SetReplication].
func (c *Client) SetACL(ctx context.Context, key string, acl ACL) error {
	return about("set the ACL of", key, c.call(ctx, func(nimbus *conn) error {
		meta, err := nimbus.GetBlobMeta(ctx, key)
		if err != nil {
			return err
		}
		meta.Settable.Acl = acl.toWire()
		return nimbus.SetBlobMeta(ctx, key, meta.Settable)
	}))
}

// Replication returns the number of copies that the blob has now, or fails with [ErrNotFound].
func (c *Client) Replication(ctx context.Context, key string) (int, error) {
	var copies int32
	err := c.call(ctx, func(nimbus *conn) (err error) {
		copies, err = nimbus.GetBlobReplication(ctx, key)
		return err
	})
	return int(copies), about("read the replication of", key, err)
}

// SetReplication asks for a number of copies, and returns the factor that Nimbus stored. Zero means the cluster's
// default. A Java Nimbus supports it only on HDFS. It can fail with [ErrNotFound].
func (c *Client) SetReplication(ctx context.Context, key string, factor int) (int, error) {
	var stored int32
	err := checkFactor(factor)
	if err == nil {
		err = c.call(ctx, func(nimbus *conn) (err error) {
			stored, err = nimbus.UpdateBlobReplication(ctx, key, int32(factor))
			return err
		})
	}
	return int(stored), about("set the replication of", key, err)
}

func checkFactor(factor int) error {
	if factor < 0 || factor > math.MaxInt32 {
		return fmt.Errorf("the replication factor %d is out of range", factor)
	}
	return nil
}
