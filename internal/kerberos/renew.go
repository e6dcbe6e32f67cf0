package kerberos

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/messages"

	"github.com/nimbo-project/nimbo/internal/javaobject"
)

// Storm's AutoTGT puts a ticket-granting ticket among a topology's credentials, as the Base64 of a serialized KerberosTicket.
// These are the JDK's classes in it.
var (
	ticketClass = javaobject.Class{Name: "javax.security.auth.kerberos.KerberosTicket", Version: 7395334370157380539}
	nameClass   = javaobject.Class{Name: "javax.security.auth.kerberos.KerberosPrincipal", Version: -7374788026156829911}
	keyClass    = javaobject.Class{Name: "javax.security.auth.kerberos.KeyImpl", Version: -7889313790214321193}
	dateClass   = javaobject.Class{Name: "java.util.Date", Version: 7523967970034938905}
)

// maxCredential is far above a ticket with all of a user's groups.
const maxCredential = 256 << 10

// ErrPastRenewal means that only its owner can replace a ticket.
var ErrPastRenewal = errors.New("the ticket cannot be renewed any further; its owner has to run `storm upload-credentials`")

// RenewCredential returns AutoTGT's credential with a renewed ticket if its own is worn, and otherwise as it is. It needs no
// keytab. It asks only the KDCs of realms that krb5.conf names, since any user can write a credential.
func (c *Config) RenewCredential(credential string) (string, error) {
	object, t, limit, err := readCredential(credential)
	switch {
	case err != nil:
		return "", fmt.Errorf("the credential is not a ticket of AutoTGT's: %w", err)
	case !t.worn():
		return credential, nil
	case !t.valid() || !limit.After(t.end):
		return "", fmt.Errorf("%s, until %s: %w", t.client, t.end.UTC().Format(time.RFC3339), ErrPastRenewal)
	case !c.knows(t.sealed.Realm):
		return "", fmt.Errorf("the ticket is of the realm %.100q, which krb5.conf does not name", t.sealed.Realm)
	}
	reply, err := c.exchange(t, t.sealed.SName, t.sealed.Realm, true)
	if err != nil {
		return "", err
	}
	return writeCredential(object, reply)
}

func readCredential(credential string) (object *javaobject.Object, t *ticket, renewLimit time.Time, err error) {
	defer guard("it", &err) // which covers a field that is missing, or of another type
	if len(credential) > maxCredential {
		return nil, nil, renewLimit, fmt.Errorf("it has %d bytes", len(credential))
	}
	data, err := base64.StdEncoding.DecodeString(credential)
	if err == nil {
		object, err = javaobject.Read(data)
	}
	if err != nil {
		return nil, nil, renewLimit, err
	}
	written := func(field string, i int) []byte { return object.Fields[field].(*javaobject.Object).Written[i].([]byte) }
	date := func(field string) time.Time {
		if o, ok := object.Fields[field].(*javaobject.Object); ok {
			return time.UnixMilli(int64(binary.BigEndian.Uint64(o.Written[0].(javaobject.Block))))
		}
		return time.Time{}
	}
	t = &ticket{start: cmp.Or(date("startTime"), date("authTime")), end: date("endTime")}
	_, nameErr := asn1.Unmarshal(written("client", 0), &t.client.name)
	_, realmErr := asn1.UnmarshalWithParams(written("client", 1), &t.client.realm, "generalstring")
	if errors.Join(nameErr, realmErr, t.key.Unmarshal(written("sessionKey", 0)), t.sealed.Unmarshal(object.Fields["asn1Encoding"].([]byte))) != nil {
		return nil, nil, renewLimit, errors.New("its principal, key or ticket is malformed")
	}
	return object, t, date("renewTill"), nil
}

// writeCredential puts a renewed ticket in place of an old one, whose principals it keeps.
func writeCredential(old *javaobject.Object, reply *messages.KDCRepFields) (_ string, err error) {
	defer guard("the credential", &err)
	t, part := ticketOf(reply), &reply.DecryptedEncPart
	sealed, sealErr := t.sealed.Marshal()
	key, keyErr := asn1.Marshal(t.key)
	if err := errors.Join(sealErr, keyErr); err != nil {
		return "", err
	}
	ticketFlags := make([]bool, 32)
	for i := range ticketFlags {
		ticketFlags[i] = part.Flags.At(i) == 1
	}
	date := func(t time.Time) *javaobject.Object {
		return &javaobject.Object{Class: dateClass, Written: []any{javaobject.Block(binary.BigEndian.AppendUint64(nil, uint64(t.UnixMilli())))}}
	}
	name := func(field string) *javaobject.Object {
		return &javaobject.Object{Class: nameClass, Written: old.Fields[field].(*javaobject.Object).Written}
	}
	data := javaobject.Write(&javaobject.Object{Class: ticketClass, Fields: map[string]any{
		"asn1Encoding": sealed, "flags": ticketFlags, "client": name("client"), "server": name("server"),
		"sessionKey": &javaobject.Object{Class: keyClass, Written: []any{key}},
		"authTime":   date(part.AuthTime), "startTime": date(t.start), "endTime": date(t.end), "renewTill": date(cmp.Or(part.RenewTill, t.end)),
	}})
	return base64.StdEncoding.EncodeToString(data), nil
}
