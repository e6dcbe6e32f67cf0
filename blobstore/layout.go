package blobstore

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// Every name that the store uses is made here. docs/storage-format.md describes what each holds.

// formatVersion is the version of the stored format that this code writes.
const formatVersion = 1

// In the bucket, under the store's prefix.
const (
	formatName    = "format.json"
	objectsPrefix = "objects/"
	recordsPrefix = "records/"
)

// In ZooKeeper, under Storm's root.
const (
	rootPath   = "/nimbo"
	storePath  = rootPath + "/store"
	headPath   = rootPath + "/head"
	blobsDir   = rootPath + "/blobs"
	logDir     = rootPath + "/log"
	leasesDir  = rootPath + "/leases"
	revokedDir = rootPath + "/revoked"
)

var (
	storeDirs = []string{blobsDir, logDir, leasesDir, revokedDir}

	objectPattern = regexp.MustCompile(`^\d{6}-[0-9a-f]{32}$`)
	recordPattern = regexp.MustCompile(`^` + recordsPrefix + `(\d{6})-(\d{16})-([0-9a-f]{32})$`)
)

// newID returns 128 random bits in hex.
func newID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

func newObject(generation int64) string { return fmt.Sprintf("%06d-%s", generation, newID()) }

// IsObject reports whether name has the form of Content.Object.
func IsObject(name string) bool { return objectPattern.MatchString(name) }

func objectName(object string) string { return objectsPrefix + object }

func keyHash(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:16])
}

func recordName(r *Record) string { return revisionPrefix(r.Revision) + keyHash(r.Key) }

func revisionPrefix(r Revision) string {
	return fmt.Sprintf("%s%06d-%016d-", recordsPrefix, r.Generation, r.Sequence)
}

// afterRevision sorts between the record of r and the next one.
func afterRevision(r Revision) string { return revisionPrefix(r) + "g" }

// parseRecordName is false for a name that Nimbo did not write.
func parseRecordName(name string) (revision Revision, hash string, ok bool) {
	parts := recordPattern.FindStringSubmatch(name)
	if parts == nil {
		return Revision{}, "", false
	}
	revision.Generation, _ = strconv.ParseInt(parts[1], 10, 64)
	revision.Sequence, _ = strconv.ParseInt(parts[2], 10, 64)
	return revision, parts[3], true
}

func logName(sequence int64) string    { return fmt.Sprintf("%016d", sequence) }
func logPath(sequence int64) string    { return logDir + "/" + logName(sequence) }
func leasePath(object string) string   { return leasesDir + "/" + object }
func revokedPath(object string) string { return revokedDir + "/" + object }
func blobPath(key string) string       { return blobsDir + "/" + escapeKey(key) }

// escapeKey percent-escapes what a znode's name cannot hold.
func escapeKey(key string) string {
	var name strings.Builder
	for _, r := range key {
		if r != '%' && coord.Storable(r) {
			name.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&name, "%%%02X", b)
		}
	}
	return name.String()
}
