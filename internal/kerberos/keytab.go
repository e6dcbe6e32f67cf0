package kerberos

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/keytab"

	"github.com/nimbo-project/nimbo/internal/reload"
	"github.com/nimbo-project/nimbo/internal/textfile"
)

// watchKeytab returns a principal's keytab, which follows the file when its keys are rotated.
func watchKeytab(path string, owner principal) (*reload.Value[*keytab.Keytab], error) {
	path = strings.TrimPrefix(path, "FILE:")
	return reload.New("keytab", func() (*keytab.Keytab, error) { return readKeytab(path, owner) }, path)
}

func readKeytab(path string, owner principal) (_ *keytab.Keytab, err error) {
	defer guard("the keytab "+path, &err)
	data, err := textfile.Load(path, maxFileMiB)
	if err != nil {
		return nil, fmt.Errorf("read the keytab: %w", err)
	}
	all := keytab.New()
	if all.Unmarshal(data) != nil { // whose error can quote the keys
		return nil, fmt.Errorf("%s is not a keytab, or is cut short", path)
	}
	var others []string
	own := keytab.New()
	for _, e := range all.Entries {
		p := principal{realm: e.Principal.Realm}
		if p.name.NameString = e.Principal.Components; !p.equal(owner) {
			others = append(others, p.String())
		} else if slices.Contains(ciphers, e.Key.KeyType) {
			own.Entries = append(own.Entries, e)
		}
	}
	switch {
	case len(own.Entries) > 0:
	case len(others) < len(all.Entries):
		return nil, fmt.Errorf("the keytab %s has no AES key of %s; RC4 and 3DES are not supported", path, owner)
	default:
		return nil, fmt.Errorf("the keytab %s has no key of %s, only of %.300q", path, owner, slices.Compact(others))
	}
	// The library takes a principal's key with the latest time, and of those the first. A rotation can be within a second.
	slices.Reverse(own.Entries)
	return own, nil
}
