package topology

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// maxNameBytes leaves room for the counter and time of the id, and for a
// suffix, in the file names of 255 bytes that supervisors make from them.
const maxNameBytes = 200

// wordCharacters is Unicode's definition of \w, which blob keys use.
var wordCharacters = []*unicode.RangeTable{
	unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc,
	unicode.Other_Alphabetic, unicode.Join_Control,
}

// CheckName returns an [InvalidError] unless a topology can have this name.
// The name becomes part of three blob keys and of several ZooKeeper paths, so
// their rules apply as well as Storm's own.
func CheckName(name string) error {
	switch {
	case name == "":
		return invalidf("the topology name is empty")
	case len(name) > maxNameBytes:
		return invalid(limitName.Errorf("topology name %.40q... has %d bytes; the limit is %d", name, len(name), maxNameBytes))
	case !utf8.ValidString(name):
		return invalidf("topology name %q is not valid UTF-8", name)
	}
	for _, r := range name {
		if r != ' ' && r != '-' && !unicode.In(r, wordCharacters...) {
			return invalidf("topology name %q contains %q; use letters, digits, spaces, '-' and '_'", name, r)
		}
		if r > 0xFFEF { // every other character that ZooKeeper refuses is refused above
			return invalidf("topology name %q contains %q, which a ZooKeeper path cannot hold", name, r)
		}
	}
	if err := checkDirectoryName(name + "-1-1000000000"); err != nil { // its shortest id
		return invalid(err)
	}
	return nil
}

// JarKey returns the blob key of a topology's jar.
func JarKey(id string) string { return id + wire.JarSuffix }

// ConfKey returns the blob key of a topology's stored conf.
func ConfKey(id string) string { return id + wire.ConfSuffix }

// CodeKey returns the blob key of a topology's stored code.
func CodeKey(id string) string { return id + wire.CodeSuffix }

// BlobKeys returns the keys of a topology's own three blobs.
func BlobKeys(id string) []string { return []string{JarKey(id), CodeKey(id), ConfKey(id)} }

// idPattern is the form of the ids that Nimbo and Storm give.
var idPattern = regexp.MustCompile(`^(.+)-\d+-\d{9,}$`)

// NameOfID returns the name that an id was made from, or false if it has another form.
func NameOfID(id string) (name string, ok bool) {
	if parts := idPattern.FindStringSubmatch(id); parts != nil {
		return parts[1], true
	}
	return id, false
}

// NameOf is NameOfID for a caller to whom an id of another form is its own name.
func NameOf(id string) string {
	name, _ := NameOfID(id)
	return name
}

// IDOfKey returns the topology id, if key has the form of one of a topology's
// three blob keys.
func IDOfKey(key string) (id string, ok bool) {
	for _, suffix := range []string{wire.JarSuffix, wire.ConfSuffix, wire.CodeSuffix} {
		if id, ok := strings.CutSuffix(key, suffix); ok && id != "" {
			return id, true
		}
	}
	return "", false
}
