// Package blobmeta translates a blob's metadata between Thrift's form and the store's.
package blobmeta

import (
	"errors"
	"fmt"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// FromWire keeps the ACL as it is, without normalising it.
func FromWire(settable *wire.SettableBlobMeta) (meta blobstore.Meta, err error) {
	if settable == nil {
		return meta, errors.New("the call has no blob metadata")
	}
	for _, entry := range settable.Acl {
		user := entry.Type == wire.AccessControlType_USER
		if !user && entry.Type != wire.AccessControlType_OTHER {
			return meta, fmt.Errorf("%w: an entry has the unknown type %d", blobstore.ErrBadACL, entry.Type)
		}
		meta.ACL = append(meta.ACL, blobstore.Access{User: user, Name: entry.Name, Rights: blobstore.Rights(entry.Access)})
	}
	meta.Replication = settable.GetReplicationFactor()
	return meta, nil
}

// ToWire undoes FromWire.
func ToWire(meta blobstore.Meta) *wire.SettableBlobMeta {
	settable := &wire.SettableBlobMeta{}
	for _, access := range meta.ACL {
		entry := &wire.AccessControl{Type: wire.AccessControlType_OTHER, Name: access.Name, Access: int32(access.Rights)}
		if access.User {
			entry.Type = wire.AccessControlType_USER
		}
		settable.Acl = append(settable.Acl, entry)
	}
	if meta.Replication != 0 {
		settable.ReplicationFactor = &meta.Replication
	}
	return settable
}
