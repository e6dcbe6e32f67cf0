package rpc

import (
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// anonymousSubject is what Storm calls a TLS client that showed no certificate.
const anonymousSubject = "CN=ANONYMOUS"

// keywords are the attribute types that RFC 2253 names.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

type attributeSET []attribute // encoding/asn1 goes by the name's ending

// subjectName spells a certificate's subject as Java's X500Principal.getName does, since that is how it stands in
// users' lists. pkix.Name.String differs: it reorders the attributes, and has other keywords and escapes.
func subjectName(der []byte) (string, error) {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(der, &sets); err != nil {
		return "", fmt.Errorf("the certificate's subject: %w", err)
	}
	var names []string
	for _, set := range slices.Backward(sets) {
		parts := make([]string, len(set))
		for i, a := range set {
			parts[i] = a.String()
		}
		names = append(names, strings.Join(parts, "+"))
	}
	name := strings.Join(names, ",")
	if name == "" {
		return "", errors.New("the certificate has no subject")
	}
	return name, nil
}

func (a attribute) String() string {
	keyword, known := keywords[a.Type.String()]
	if !known {
		keyword = a.Type.String()
	}
	var text string
	if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err != nil || !known || a.Value.Tag == asn1.TagNumericString {
		return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	first, last := len(text)-len(strings.TrimLeft(text, " \r")), len(strings.TrimRight(text, " \r"))
	var out strings.Builder
	for i, r := range text {
		switch {
		case r == 0:
			out.WriteString(`\00`)
		case i < first || i >= last || strings.ContainsRune(`,=+<>#;"\`, r):
			out.WriteString(`\` + string(r))
		default:
			out.WriteRune(r)
		}
	}
	return keyword + "=" + out.String()
}
