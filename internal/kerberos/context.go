package kerberos

import (
	"bytes"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/types"
)

// requestPrefix is Kerberos's object identifier and the id of an AP-REQ, with which RFC 4121's first token begins.
var requestPrefix = []byte{0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x12, 0x01, 0x02, 0x02, 0x01, 0x00}

func envelop(request []byte) ([]byte, error) {
	return asn1.Marshal(asn1.RawValue{Class: asn1.ClassApplication, IsCompound: true, Bytes: slices.Concat(requestPrefix, request)})
}

func unenvelop(token []byte) ([]byte, error) {
	var envelope asn1.RawValue
	if _, err := asn1.Unmarshal(token, &envelope); err != nil {
		return nil, fmt.Errorf("the token is cut short or malformed: %w", err)
	}
	request, ok := bytes.CutPrefix(envelope.Bytes, requestPrefix)
	if !ok || envelope.Class != asn1.ClassApplication {
		return nil, errors.New("the token is not a Kerberos request")
	}
	return request, nil
}

// A Context is one side of a login. It can sign one message, and check one from the other side.
type Context struct {
	// Client is the principal that logs in.
	Client   string
	key      types.EncryptionKey
	sequence uint64
	acceptor bool
}

// checkCipher names a key's cipher if it is one whose tokens have an older format.
func checkCipher(key types.EncryptionKey) error {
	if slices.Contains(ciphers, key.KeyType) {
		return nil
	}
	name := map[int32]string{etypeID.RC4_HMAC: "RC4", etypeID.DES3_CBC_SHA1_KD: "3DES"}[key.KeyType]
	if name == "" {
		name = fmt.Sprint("of type ", key.KeyType)
	}
	return fmt.Errorf("the session key is %s, and only AES is supported; give the principals AES keys", name)
}

func usageOf(acceptor bool) uint32 {
	if acceptor {
		return keyusage.GSSAPI_ACCEPTOR_SEAL
	}
	return keyusage.GSSAPI_INITIATOR_SEAL
}

// Wrap signs a message, and does not encrypt it.
func (c *Context) Wrap(message []byte) (_ []byte, err error) {
	defer guard("the session key", &err)
	cipher, err := crypto.GetEtype(c.key.KeyType)
	if err != nil {
		return nil, err
	}
	token := gssapi.WrapToken{EC: uint16(cipher.GetHMACBitLength() / 8), SndSeqNum: c.sequence, Payload: message}
	if c.acceptor {
		token.Flags = 1
	}
	if err := token.SetCheckSum(c.key, usageOf(c.acceptor)); err != nil {
		return nil, err
	}
	return token.Marshal()
}

// Unwrap returns the message in the other side's token.
func (c *Context) Unwrap(data []byte) (_ []byte, err error) {
	defer guard("the wrap token", &err)
	var token gssapi.WrapToken
	if err := token.Unmarshal(data, !c.acceptor); err != nil {
		return nil, fmt.Errorf("the wrap token is malformed: %w", err)
	}
	if ok, _ := token.Verify(c.key, usageOf(!c.acceptor)); !ok { // whose error has the checksum that would pass
		return nil, errors.New("the wrap token was not signed with the session's key")
	}
	return token.Payload, nil
}
