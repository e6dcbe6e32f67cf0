package conf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// ParseJSON reads one JSON object. It refuses text that a Go string would not
// keep exactly: invalid UTF-8, and escapes of half a surrogate pair.
// As Storm does, it takes the bare words that Python writes: Infinity and
// -Infinity become strings, and NaN a number that [Map.JSON] writes as NaN again.
func ParseJSON(text []byte) (Map, error) {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	v, err := parseJSON(text)
	if err != nil && (bytes.Contains(text, []byte("NaN")) || bytes.Contains(text, []byte("Infinity"))) {
		v, err = parseJSON([]byte(replaceBare(string(text), fromPython)))
	}
	if err != nil {
		return nil, err
	}
	m, ok := v.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("expected a JSON object, found %s", show(v))
	}
	return m, nil
}

// notANumber stands for NaN, which encoding/json can neither read nor write. It is too large for a float.
const notANumber = "9.090909e+00909"

var (
	fromPython = strings.NewReplacer("NaN", notANumber, "-Infinity", `"-Infinity"`, "Infinity", `"Infinity"`)
	toJava     = strings.NewReplacer(notANumber, "NaN")
	// quotedOrBare splits JSON into strings and what is between them.
	quotedOrBare = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"?|[^"]+`)
)

// replaceBare replaces in JSON, but not inside its strings.
func replaceBare(text string, replacer *strings.Replacer) string {
	return quotedOrBare.ReplaceAllStringFunc(text, func(part string) string {
		if part[0] == '"' {
			return part
		}
		return replacer.Replace(part)
	})
}

func parseJSON(text []byte) (any, error) {
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	var v any
	var syntax *json.SyntaxError
	switch err := dec.Decode(&v); {
	case errors.As(err, &syntax):
		return nil, jsonError(text, int(syntax.Offset)-1, syntax.Error())
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, jsonError(text, len(text), "the text ends too early")
	case err != nil:
		return nil, fmt.Errorf("invalid JSON: %w", err)
	}
	if rest := bytes.TrimLeft(text[dec.InputOffset():], " \t\r\n"); len(rest) > 0 {
		return nil, jsonError(text, len(text)-len(rest), "more text follows the value")
	}
	return v, checkUnicode(text)
}

// checkUnicode finds, in well-formed JSON, what encoding/json would silently
// replace by U+FFFD.
func checkUnicode(text []byte) error {
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRune(text[i:])
		switch {
		case r == utf8.RuneError && size == 1:
			return jsonError(text, i, "the text is not UTF-8")
		case r == '\\' && utf16.IsSurrogate(escapedRune(text[i:])):
			if utf16.DecodeRune(escapedRune(text[i:]), escapedRune(text[i+6:])) == utf8.RuneError {
				return jsonError(text, i, string(text[i:i+6])+" is half of a surrogate pair")
			}
			size = 12
		case r == '\\':
			size = 2
		}
		i += size
	}
	return nil
}

// escapedRune reads a leading \uXXXX, and returns 0 if there is none.
func escapedRune(text []byte) rune {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	n, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	if err != nil {
		return 0
	}
	return rune(n)
}

func jsonError(text []byte, offset int, cause string) error {
	before := text[:min(max(offset, 0), len(text))]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	return fmt.Errorf("invalid JSON at line %d, column %d: %s", line, column, cause)
}

// JSON returns m with sorted keys, in ASCII only: Java decodes a stored conf in
// its platform's charset.
func (m Map) JSON() []byte {
	text := marshal(m)
	out := make([]byte, 0, len(text))
	for _, r := range text {
		if r < utf8.RuneSelf {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

func marshal(v any) string {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(plain(v)); err != nil {
		panic("conf: plain returned a value that JSON cannot hold: " + err.Error())
	}
	text := string(bytes.TrimSpace(buf.Bytes()))
	if strings.Contains(text, notANumber) {
		return replaceBare(text, toJava)
	}
	return text
}

// show renders a value for a message, on one short line.
func show(v any) string {
	const limit = 120
	text := marshal(v)
	if utf8.RuneCountInString(text) > limit {
		return fmt.Sprintf("%.*s...", limit, text)
	}
	return text
}
