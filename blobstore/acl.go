package blobstore

import (
	"fmt"
	"slices"
	"unicode/utf8"
)

// Rights is a set of permissions, with Storm's bit values.
type Rights int32

// The permissions.
const (
	Read Rights = 1 << iota
	Write
	Admin

	All = Read | Write | Admin
)

// Access is one entry of an ACL.
type Access struct {
	// User is true for an entry about one user, and false for one about everybody.
	User bool `json:"user,omitempty"`
	// Name is nil when the client left it unset, which differs from empty.
	Name   *string `json:"name,omitempty"`
	Rights Rights  `json:"rights"`
}

// ACL says who may do what with a blob.
type ACL []Access

// Normalize returns the ACL as Storm stores it for a caller, who is anonymous when empty. An identified caller keeps
// at least the guaranteed rights. An anonymous one could never prove to be the same again, so everybody gets all rights.
func (acl ACL) Normalize(caller string, guaranteed Rights) (ACL, error) {
	if err := acl.check(); err != nil {
		return nil, err
	}
	isCaller := func(a Access) bool { return a.User && a.Name != nil && *a.Name == caller }
	normal := ACL{}
	for _, a := range acl {
		switch {
		case !a.User && a.Rights == 0:
		case !a.User || a.Name != nil:
			normal = append(normal, a)
		case caller != "" && !slices.ContainsFunc(acl, isCaller) && !slices.ContainsFunc(normal, isCaller):
			normal = append(normal, Access{User: true, Name: &caller, Rights: a.Rights})
		}
	}
	if caller == "" {
		if !slices.ContainsFunc(normal, func(a Access) bool { return !a.User && a.Rights == All }) {
			normal = append(normal, Access{Rights: All})
		}
	} else if i := slices.IndexFunc(normal, isCaller); i >= 0 {
		normal[i].Rights |= guaranteed
	} else {
		normal = append(normal, Access{User: true, Name: &caller, Rights: guaranteed})
	}
	return normal, nil
}

func (acl ACL) check() error {
	seen, size := map[string]bool{}, 0
	for _, a := range acl {
		size += 40
		if a.Name == nil || *a.Name == "" {
			continue
		}
		name := *a.Name
		if !utf8.ValidString(name) {
			return fmt.Errorf("%w: the name %q is not UTF-8", ErrBadACL, name)
		}
		if seen[name] {
			return fmt.Errorf("%w: it names %q twice", ErrBadACL, name)
		}
		seen[name], size = true, size+len(name)
	}
	if size > maxRecordBytes {
		return fmt.Errorf("%w: its %d entries do not fit a record of %d bytes", ErrBadACL, len(acl), maxRecordBytes)
	}
	return nil
}
