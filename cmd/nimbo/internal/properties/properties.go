// Package properties reads Java properties files that hold secrets, so its errors quote nothing from the file.
package properties

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize is about the limit of the ZooKeeper node that holds a topology's credentials.
const maxSize = 1 << 20

// ReadFile returns the entries of a file in UTF-8, in UTF-16 with a byte order mark, or else in Latin-1 (Windows-1252).
func ReadFile(path string) (map[string]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

func read(r io.Reader) (map[string]string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxSize {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxSize>>20)
	}
	text, err := decode(data)
	if err != nil {
		return nil, err
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true} // to Java, ${x} is plain text
	parsed, err := loader.LoadBytes([]byte(escape.ReplaceAllStringFunc(text, joinSurrogates)))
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

// editorMarks removes byte order marks, which joined files also have in the middle, and unifies line ends.
var editorMarks = strings.NewReplacer("\ufeff", "", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

func decode(data []byte) (string, error) {
	unmarked := encoding.Nop
	if !utf8.Valid(data) {
		unmarked = charmap.Windows1252
	}
	text, _, err := transform.String(unicode.BOMOverride(unmarked.NewDecoder()), string(data))
	if err != nil || !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\ufffd") {
		return "", errors.New("the file is not text in a known encoding; save it as UTF-8")
	}
	const dosEndOfFile = "\x1a"
	return strings.TrimSuffix(editorMarks.Replace(text), dosEndOfFile) + "\n", nil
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
