package conf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"unicode/utf8"
)

// ParseOverrides reads the key=value pairs given with -c. A value is JSON, in
// which strings may have single quotes or none, or else it is a string.
func ParseOverrides(pairs []string) (Map, error) {
	m := Map{}
	var errs []error
	for i, pair := range pairs {
		key, text, ok := strings.Cut(pair, "=")
		switch {
		case !ok && i > 0 && secretMention.MatchString(pairs[i-1]), !ok && i > 0 && secretName.MatchString(pairs[i-1]):
			errs = append(errs, fmt.Errorf("-c: expected key=value after %q", keyLike.FindString(pairs[i-1])))
		case !ok || key == "" || hidesValue(key):
			errs = append(errs, fmt.Errorf("-c: expected key=value, found %q", keyLike.FindString(pair)))
		case !utf8.ValidString(pair):
			errs = append(errs, fmt.Errorf("-c: %q: the text is not UTF-8", key))
		default:
			m[key] = overrideValue(text)
		}
	}
	return m, errors.Join(errs...)
}

// keyLike is the part of a malformed pair that can be shown: the rest may be a secret.
var keyLike = regexp.MustCompile(`^[^:=\s\p{Zs}]*[:=]?`)

func overrideValue(text string) any {
	trimmed := strings.TrimSpace(text)
	if strings.IndexAny(trimmed, `[{'"`) != 0 {
		return bareScalar(trimmed)
	}
	for _, spelling := range []string{trimmed, strictJSON(trimmed)} {
		if v, err := parseJSON([]byte(spelling)); err == nil {
			return v
		}
	}
	return text
}

var (
	looseInt   = whole(`-?\d+`)
	looseFloat = whole(`-?\d+(\.\d*)?([eE][-+]?\d+)?`)
)

// bareScalar gives an unquoted value its type. As in Storm, 007 is 7 and 1. is 1.0.
func bareScalar(text string) any {
	if v, err := parseJSON([]byte(text)); err == nil {
		return v
	}
	if looseInt.MatchString(text) {
		n, _ := new(big.Int).SetString(text, 10)
		return json.Number(n.String())
	}
	if f, err := parseFloat(text); err == nil && looseFloat.MatchString(text) {
		return f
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
// spare commas. Storm's JSON parser needs neither.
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
			out = append(bytes.TrimSuffix(out, []byte(",")), c)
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
		return token, marshal(strings.TrimSpace(token))
	}
	token = bareValue.FindString(text)
	return token, marshal(bareScalar(strings.TrimSpace(token)))
}
