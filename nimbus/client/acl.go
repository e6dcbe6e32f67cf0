package client

import (
	"fmt"
	"strings"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// Rights is a set of things that a user may do with a blob.
type Rights int

// The rights that can be granted.
const (
	Read  Rights = 1 << iota // download the content
	Write                    // update or delete the blob
	Admin                    // change the ACL
)

// rightLetters holds the letter of each right at the position of its bit.
const rightLetters = "rwa"

// String returns a form such as "rw-".
func (r Rights) String() string {
	text := []byte("---")
	for bit := range text {
		if r&(1<<bit) != 0 {
			text[bit] = rightLetters[bit]
		}
	}
	return string(text)
}

// A Grant gives rights to one user or to everyone.
type Grant struct {
	// Everyone makes the grant apply to all users, whatever User holds. Storm calls this type "other".
	Everyone bool
	User     string
	Rights   Rights
}

// String returns Storm's text form, such as "u:alice:rw-" or "o::r--".
func (g Grant) String() string {
	kind := "u"
	if g.Everyone {
		kind = "o"
	}
	return kind + ":" + g.User + ":" + g.Rights.String()
}

// An ACL says who may do what with a blob. A user holds the rights of every grant that applies. Nimbus adds a grant
// for the caller, or for everyone if the caller is anonymous.
type ACL []Grant

// String returns the form that [ParseACL] reads.
func (a ACL) String() string {
	grants := make([]string, len(a))
	for i, g := range a {
		grants[i] = g.String()
	}
	return strings.Join(grants, ",")
}

// ParseACL reads Storm's text form: grants of type:name:rights, separated by commas. The type is u, user, o or other,
// and rights are any of r, w, a and -. A grant of name:rights is for a user, and one of bare rights for everyone.
func ParseACL(text string) (ACL, error) {
	var acl ACL
	for entry := range strings.SplitSeq(text, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		g, err := parseGrant(entry)
		if err != nil {
			return nil, fmt.Errorf("ACL entry %q: %w", entry, err)
		}
		acl = append(acl, g)
	}
	return acl, nil
}

func parseGrant(text string) (g Grant, err error) {
	fields := strings.Split(text, ":")
	switch len(fields) {
	case 1:
		g.Everyone = true
	case 2:
		g.User = fields[0]
	case 3:
		g.User = fields[1]
		switch strings.ToLower(fields[0]) {
		case "u", "user":
		case "o", "other":
			g.Everyone = true
		default:
			return g, fmt.Errorf("the type %q is not u, user, o or other", fields[0])
		}
	default:
		return g, fmt.Errorf("has %d fields; want type:name:rights, as in u:alice:rw-", len(fields))
	}
	for _, letter := range fields[len(fields)-1] {
		if bit := strings.IndexRune(rightLetters, letter); bit >= 0 {
			g.Rights |= 1 << bit
		} else if letter != '-' {
			return g, fmt.Errorf("the right %q is not r, w, a or -", letter)
		}
	}
	return g, nil
}

func (a ACL) toWire() []*wire.AccessControl {
	entries := make([]*wire.AccessControl, len(a))
	for i, g := range a {
		// The name is set even when empty, as Storm's commands do. An unset one would stand for the caller.
		entries[i] = &wire.AccessControl{Type: wire.AccessControlType_USER, Name: &g.User, Access: int32(g.Rights)}
		if g.Everyone {
			entries[i].Type = wire.AccessControlType_OTHER
		}
	}
	return entries
}

func aclFromWire(entries []*wire.AccessControl) ACL {
	acl := make(ACL, len(entries))
	for i, e := range entries {
		acl[i] = Grant{Everyone: e.Type == wire.AccessControlType_OTHER, User: e.GetName(), Rights: Rights(e.Access)}
	}
	return acl
}
