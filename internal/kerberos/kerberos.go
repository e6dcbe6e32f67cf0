// Package kerberos accepts and makes Kerberos logins, and renews the tickets that topologies carry. It is the only user of
// gokrb5, and exposes none of that library's types. gokrb5 panics on some malformed input, so every call into it recovers.
//
// No error from this package contains a key.
package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/types"
)

// ciphers are those whose GSS tokens have today's format, best first.
var ciphers = []int32{
	etypeID.AES256_CTS_HMAC_SHA1_96, etypeID.AES128_CTS_HMAC_SHA1_96, etypeID.AES256_CTS_HMAC_SHA384_192, etypeID.AES128_CTS_HMAC_SHA256_128,
}

// guard turns a panic into an error that says what was malformed. It is deferred.
func guard(what string, err *error) {
	if recover() != nil {
		*err = errors.New(what + " is malformed")
	}
}

// A principal is a name and its realm.
type principal struct {
	name  types.PrincipalName
	realm string
}

// parsePrincipal reads "name/instance@REALM", of which the realm may be left out.
func parsePrincipal(text, defaultRealm string) (principal, error) {
	name, realm, _ := strings.Cut(text, "@")
	p := principal{name: types.NewPrincipalName(nametype.KRB_NT_PRINCIPAL, name), realm: cmp.Or(realm, defaultRealm)}
	if name == "" || p.realm == "" {
		return p, fmt.Errorf("the principal %q needs a name, and a realm unless krb5.conf has a default_realm", text)
	}
	return p, nil
}

// separators keeps a component from passing for several, or for a realm.
var separators = strings.NewReplacer(`\`, `\\`, "/", `\/`, "@", `\@`)

func (p principal) String() string {
	components := make([]string, len(p.name.NameString))
	for i, component := range p.name.NameString {
		components[i] = separators.Replace(component)
	}
	return strings.Join(components, "/") + "@" + p.realm
}

func (p principal) equal(other principal) bool {
	return p.realm == other.realm && p.name.Equal(other.name)
}

// ticketGranter returns the service that grants tickets for a realm.
func ticketGranter(realm string) types.PrincipalName {
	return types.PrincipalName{NameType: nametype.KRB_NT_SRV_INST, NameString: []string{"krbtgt", realm}}
}
