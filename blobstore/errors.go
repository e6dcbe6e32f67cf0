package blobstore

import (
	"errors"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
)

// The failures that callers tell apart. Any other error means that the bucket, ZooKeeper or the disk is in trouble.
var (
	// ErrNotFound means that the key has no blob.
	ErrNotFound = errors.New("no such blob")
	// ErrExists means that the key has a blob already.
	ErrExists = errors.New("the blob exists")
	// ErrChanged means that a blob is no longer as the caller last saw it.
	ErrChanged = errors.New("the blob has just been changed")
	// ErrDenied means that the caller lacks a right.
	ErrDenied = errors.New("access denied")
	// ErrBadACL means that an ACL cannot be stored as it is.
	ErrBadACL = errors.New("invalid ACL")
	// ErrCorrupt means that stored data is missing or is not what was committed.
	ErrCorrupt = bucket.ErrCorrupt
	// ErrMismatch means that the bucket and ZooKeeper do not belong together. Nothing is written or deleted meanwhile.
	ErrMismatch = errors.New("the bucket and ZooKeeper are not a pair")
	// ErrMisconfigured means that the bucket refuses its name, region or credentials.
	ErrMisconfigured = bucket.ErrMisconfigured
)
