package conf

import (
	"encoding/json"
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// The plain scalars of YAML 1.1, as SnakeYAML tells them apart. The YAML library
// follows 1.2, in which "yes" and "1:30" are strings and "0o17" is a number.
var (
	yamlNull  = whole(`|~|null|Null|NULL`)
	yamlTrue  = whole(`true|True|TRUE|yes|Yes|YES|on|On|ON`)
	yamlFalse = whole(`false|False|FALSE|no|No|NO|off|Off|OFF`)
	yamlInt   = whole(`[-+]?(0|0b_*[01][01_]*|0_*[0-7][0-7_]*|0x_*[[:xdigit:]][[:xdigit:]_]*|[1-9][\d_]*(:[0-5]?\d)*)`)
	yamlFloat = whole(`[-+]?((\d[\d_]*\.[\d_]*|\._*\d[\d_]*)([eE][-+]?\d+)?|\d[\d_]*[eE][-+]?\d+|` +
		`\d[\d_]*(:[0-5]?\d)+\.[\d_]*|\.(inf|Inf|INF))|\.(nan|NaN|NAN)`)
)

func whole(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`^(?:` + pattern + `)$`)
}

// plainScalar gives an unquoted scalar its type.
func plainScalar(text string) (any, error) {
	const longestNumber = 1024 // SnakeYAML's limit
	switch {
	case len(text) > longestNumber:
		return text, nil
	case yamlNull.MatchString(text):
		return nil, nil
	case yamlTrue.MatchString(text):
		return true, nil
	case yamlFalse.MatchString(text):
		return false, nil
	case yamlInt.MatchString(text):
		return parseInt(text), nil
	case yamlFloat.MatchString(text):
		return parseFloat(text)
	}
	return text, nil
}

// parseInt reads text that matches yamlInt.
func parseInt(text string) json.Number {
	digits, negative := unsigned(text)
	base := 0 // by prefix: 0b, 0 or 0x
	if strings.Contains(digits, ":") {
		base = 10
	}
	sum := new(big.Int)
	for part := range strings.SplitSeq(digits, ":") {
		n, _ := new(big.Int).SetString(part, base)
		sum.Mul(sum, big.NewInt(60)).Add(sum, n)
	}
	if negative {
		sum.Neg(sum)
	}
	return json.Number(sum.String())
}

func parseFloat(text string) (any, error) {
	digits, negative := unsigned(text)
	sum := 0.0
	for part := range strings.SplitSeq(digits, ":") {
		f, err := strconv.ParseFloat(part, 64)
		if err != nil {
			return nil, errNotFinite
		}
		sum = sum*60 + f
	}
	if negative {
		sum = -sum
	}
	if n := floatNumber(sum); n != nil {
		return n, nil
	}
	return nil, errNotFinite
}

var errNotFinite = errors.New("the value is not a finite number, and a topology's conf can hold no other")

func unsigned(text string) (digits string, negative bool) {
	return strings.TrimLeft(strings.ReplaceAll(text, "_", ""), "+-"), strings.HasPrefix(text, "-")
}
