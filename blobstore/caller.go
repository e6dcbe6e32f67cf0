package blobstore

import (
	"cmp"
	"context"
	"fmt"
	"strings"
)

// Caller is whom ACLs are checked for.
type Caller struct {
	Name string // empty if anonymous
	// Always is the rights that it has on every blob.
	Always Rights
}

type callerKey struct{}

// As returns a context in which the Store acts for the caller. In any other it acts for Nimbus, which has all rights.
func As(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerOf returns whom the context acts for.
func CallerOf(ctx context.Context) Caller {
	if caller, ok := ctx.Value(callerKey{}).(Caller); ok {
		return caller
	}
	return Caller{Always: All}
}

// Permit returns ErrDenied unless the context's caller has at least one of the rights on the key.
func (acl ACL) Permit(ctx context.Context, key string, anyOf Rights) error {
	caller := CallerOf(ctx)
	if acl.rightsOf(caller)&anyOf != 0 {
		return nil
	}
	var names []string
	for i, name := range []string{"read", "write", "admin"} {
		if anyOf&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return fmt.Errorf("%w: %s has no %s right on blob %q", ErrDenied, cmp.Or(caller.Name, "an anonymous caller"), strings.Join(names, " or "), key)
}

func (acl ACL) rightsOf(caller Caller) Rights {
	has := caller.Always
	for _, a := range acl {
		if !a.User || caller.Name != "" && a.Name != nil && *a.Name == caller.Name {
			has |= a.Rights
		}
	}
	return has
}

// GetFor is Get for a caller who needs at least one of the rights. Get itself checks none.
func (s *Store) GetFor(ctx context.Context, key string, anyOf Rights) (*Record, error) {
	r, err := s.Get(ctx, key)
	if err == nil {
		err = r.ACL.Permit(ctx, key, anyOf)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}
