package conf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ParseOverrides reads the key=value pairs given with -c. A value is JSON, in
// which strings may have single quotes or none, or else it is a string.
func ParseOverrides(pairs []string) (Map, error) {
	m := Map{}
	var errs []error
	for _, pair := range pairs {
		key, text, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			errs = append(errs, fmt.Errorf("-c: expected key=value, found %q", keyLike.FindString(pair)))
			continue
		}
		m[key] = overrideValue(text)
	}
	return m, errors.Join(errs...)
}

// keyLike is the part of a malformed pair that can be shown: the rest may be a secret.
var keyLike = regexp.MustCompile(`^[^:=\s]*[:=]?`)

func overrideValue(text string) any {
	if v, err := parseJSON([]byte(text)); err == nil {
		return v
	}
	if trimmed := strings.TrimSpace(text); strings.IndexAny(trimmed, "[{'") == 0 {
		if v, err := parseJSON([]byte(strictJSON(trimmed))); err == nil {
			return v
		}
	}
	return text
}

var (
	quotedToken   = regexp.MustCompile(`^("(\\.|[^"\\])*"|'(\\.|[^'\\])*')`)
	bareKey       = regexp.MustCompile(`^[^:]+`)
	bareValue     = regexp.MustCompile(`^[^,\]}]+`)
	toDoubleQuote = strings.NewReplacer(`\\`, `\\`, `\'`, `'`, `\"`, `\"`, `"`, `\"`)
)

// strictJSON puts back the quotes that a shell takes out of ["a","b"], and drops
// trailing commas. Storm's JSON parser needs neither.
func strictJSON(text string) string {
	var out, open []byte
	wantKey := false
	for ; text != ""; text = strings.TrimSpace(text) {
		token := text[:1]
		switch c := text[0]; c {
		case '[', '{':
			open, wantKey = append(open, c), c == '{'
			out = append(out, c)
		case ']', '}':
			open, wantKey = open[:max(len(open)-1, 0)], false
			out = append(bytes.TrimSuffix(out, []byte(",")), c)
		case ',', ':':
			wantKey = c == ',' && bytes.HasSuffix(open, []byte("{"))
			out = append(out, c)
		default:
			var strict string
			token, strict = nextScalar(text, wantKey)
			out = append(out, strict...)
		}
		text = text[len(token):]
	}
	return string(out)
}

// nextScalar returns the scalar that text starts with, and its spelling in JSON.
func nextScalar(text string, isKey bool) (token, strict string) {
	if token = quotedToken.FindString(text); token != "" {
		return token, `"` + toDoubleQuote.Replace(token[1:len(token)-1]) + `"`
	}
	if isKey {
		token = bareKey.FindString(text)
	} else if token = bareValue.FindString(text); json.Valid([]byte(token)) {
		return token, token
	}
	return token, marshal(strings.TrimSpace(token))
}
