package blobstore

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxKeyBytes = 1024

// CheckKey returns an error unless a client may use key. The rule is Storm's, with the colon that Storm 1.x allows.
//
// The Store itself also takes keys with a slash, which Nimbo uses for blobs of its own. Clients cannot name those,
// and List leaves them out.
func CheckKey(key string) error {
	switch {
	case key == "":
		return errors.New("invalid blob key: it is empty")
	case len(key) > maxKeyBytes:
		return fmt.Errorf("invalid blob key %.40q...: it has %d bytes, and the limit is %d", key, len(key), maxKeyBytes)
	case key == "." || key == "..":
		return fmt.Errorf("invalid blob key %q: it names a directory", key)
	case !utf8.ValidString(key):
		return fmt.Errorf("invalid blob key %q: it is not UTF-8", key)
	}
	for _, r := range key {
		if !strings.ContainsRune(" \t.-:", r) && !unicode.In(r, wordCharacters...) {
			return fmt.Errorf("invalid blob key %q: it has %q; use letters, digits, spaces and _ . -", key, r)
		}
	}
	return nil
}

// wordCharacters is \w of Java's Unicode mode.
var wordCharacters = []*unicode.RangeTable{
	unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.M, unicode.Nd, unicode.Pc, unicode.Join_Control,
}

// Hidden reports whether the key is one of Nimbo's own.
func (r *Record) Hidden() bool { return strings.Contains(r.Key, "/") }
