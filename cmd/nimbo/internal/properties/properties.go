// Package properties reads Java properties files that hold secrets, so its errors quote nothing from the file.
package properties

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/magiconair/properties"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

// maxMiB is about the limit of the ZooKeeper node that holds a topology's credentials.
const maxMiB = 1

// ReadFile returns the entries of a file in UTF-8, in UTF-16 with a byte order mark, or else in Latin-1 (Windows-1252).
func ReadFile(path string) (map[string]string, error) {
	data, err := textfile.Load(path, maxMiB)
	if err != nil {
		return nil, err
	}
	entries, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

func parse(data []byte) (map[string]string, error) {
	text, err := textfile.DecodeJava(data)
	if err != nil {
		return nil, err
	}
	if strings.ContainsRune(text, utf8.RuneError) { // which also matches bytes that are not UTF-8
		return nil, errors.New("the file is not text in a known encoding; save it as UTF-8")
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true} // to Java, ${x} is plain text
	parsed, err := loader.LoadBytes([]byte(escape.ReplaceAllStringFunc(text+"\n", joinSurrogates)))
	if err != nil {
		return nil, redact(err)
	}
	entries := parsed.Map()
	for key := range entries {
		if strings.Contains(key, "\n") { // the library continues only values
			return nil, errors.New("a key runs over more than one line")
		}
	}
	return entries, nil
}

// escape matches the two \u escapes with which Java writes a character above U+FFFF, or else any one escape.
var escape = regexp.MustCompile(`\\u([dD][89abAB][[:xdigit:]]{2})\\u([dD][c-fC-F][[:xdigit:]]{2})|\\.`)

// joinSurrogates turns such a pair into its character. The library would spoil each half.
func joinSurrogates(match string) string {
	halves := escape.FindStringSubmatch(match)
	if halves[1] == "" {
		return match
	}
	high, _ := strconv.ParseUint(halves[1], 16, 16)
	low, _ := strconv.ParseUint(halves[2], 16, 16)
	return string(utf16.DecodeRune(rune(high), rune(low)))
}

// redact keeps the line and kind of a syntax error, and drops the text that the library quotes.
func redact(err error) error {
	var line int
	_, _ = fmt.Sscanf(err.Error(), "properties: Line %d", &line)
	if strings.HasSuffix(err.Error(), "invalid unicode literal") {
		return fmt.Errorf(`line %d: \u needs four hexadecimal digits; write a backslash as \\`, line)
	}
	return fmt.Errorf("line %d: expected key=value", line)
}
