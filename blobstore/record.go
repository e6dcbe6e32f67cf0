package blobstore

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"time"
)

const maxRecordBytes = 64 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Revision orders all commits of a store. The generation rises with each recovery.
type Revision struct {
	Generation int64 `json:"generation"`
	Sequence   int64 `json:"sequence"`
}

// Compare returns -1, 0 or 1 as r is before, at or after other.
func (r Revision) Compare(other Revision) int {
	return cmp.Or(cmp.Compare(r.Generation, other.Generation), cmp.Compare(r.Sequence, other.Sequence))
}

func (r Revision) String() string { return fmt.Sprintf("%d.%d", r.Generation, r.Sequence) }

// Content names immutable bytes in the bucket.
type Content struct {
	Object string `json:"object,omitempty"`
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	CRC32C uint32 `json:"crc32c,omitempty"`
	// LeadCRC32C is that of the first 8 MiB of a larger content, or 0. It only helps to recognise an upload of it early.
	LeadCRC32C uint32 `json:"lead_crc32c,omitempty"`
}

// Describe reads r to its end, and returns its size and checksums.
func Describe(r io.Reader) (Content, error) {
	sha, crc := sha256.New(), crc32.New(castagnoli)
	size, err := io.Copy(io.MultiWriter(sha, crc), r)
	return Content{Size: size, SHA256: hex.EncodeToString(sha.Sum(nil)), CRC32C: crc.Sum32()}, err
}

// Meta is what clients can set on a blob.
type Meta struct {
	ACL ACL `json:"acl,omitempty"`
	// Replication is how many Nimbuses keep a copy. The cluster's default applies unless it is positive.
	Replication int32 `json:"replication,omitempty"`
}

// Record is the whole state of a key after one commit. Records that the Store returns are shared: don't change them.
type Record struct {
	Format   int      `json:"format"`
	Key      string   `json:"key"`
	Revision Revision `json:"revision"`
	// Previous is the revision that this one has replaced, and the zero one if the key did not exist. It only spares a
	// search, and any record may lack it.
	Previous *Revision `json:"previous,omitempty"`
	// Operation tells a writer whose reply was lost whether this commit is its own.
	Operation string `json:"operation"`
	Deleted   bool   `json:"deleted,omitempty"`
	Content
	// Version is what Storm's supervisors compare. It changes exactly when the bytes do.
	Version int64 `json:"version,omitempty"`
	Meta
	// Imported marks a commit that copied another store's blob, which a later import may replace.
	Imported bool      `json:"imported,omitempty"`
	Time     time.Time `json:"time"`
}

// withContent returns the record with other bytes. The version is their CRC32C, unless that would hide the change.
func (r Record) withContent(content Content) Record {
	if content.SHA256 != r.SHA256 {
		version := int64(content.CRC32C)
		if r.Object != "" && version == r.Version {
			version += 1 << 32
		}
		r.Version = version
	}
	r.Content = content
	return r
}

// withoutHints returns the record as an older Nimbo would copy it.
func (r Record) withoutHints() Record {
	r.Previous = nil
	r.LeadCRC32C = 0
	return r
}

// encode gives up Previous if the record has no room for it.
func (r *Record) encode() ([]byte, error) {
	data, err := json.Marshal(r)
	if len(data) > maxRecordBytes {
		r.Previous = nil
		data, err = json.Marshal(r)
	}
	if len(data) > maxRecordBytes {
		return nil, fmt.Errorf("%w: it makes a record of %d bytes, and the limit is %d", ErrBadACL, len(data), maxRecordBytes)
	}
	return data, err
}

// decodeRecord reads the record that was found at where.
func decodeRecord(where string, data []byte) (*Record, error) {
	var r Record
	if err := decodeJSON(where, data, &r); err != nil {
		return nil, err
	}
	if r.Format < 1 || r.Key == "" || r.Size < 0 || r.Version < 0 || !r.Deleted && !IsObject(r.Object) {
		return nil, fmt.Errorf("%w: %s is not a blob record", ErrCorrupt, where)
	}
	return &r, nil
}

func decodeJSON(where string, data []byte, value any) error {
	if len(data) > maxRecordBytes { // which is the largest thing that the store writes
		return fmt.Errorf("%w: %s has %d bytes, and the limit is %d", ErrCorrupt, where, len(data), maxRecordBytes)
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%w: %s: %w", ErrCorrupt, where, err)
	}
	return nil
}

// toJSON encodes the store's own plain structs, which cannot fail.
func toJSON(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}
