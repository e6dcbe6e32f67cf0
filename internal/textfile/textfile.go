// Package textfile decodes the text files that users write, such as storm.yaml. No other package handles their encodings.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrEncoding refuses UTF-32, and UTF-16 without a byte order mark. Storm can read neither.
var ErrEncoding = errors.New("the file has NUL bytes, as UTF-32 does; save it as UTF-8")

// editorMarks removes the byte order marks that joined files have in the middle, and gives every line the same ending.
var editorMarks = strings.NewReplacer("\ufeff", "", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// Decode reads UTF-8, or what a byte order mark says. Bytes that are not UTF-8 stay as they are, and lines end in "\n".
func Decode(data []byte) (string, error) { return decode(data, transform.Nop) }

// DecodeJava is Decode for Java's own formats, where a file that is not UTF-8 is Latin-1, as Windows extends it.
func DecodeJava(data []byte) (string, error) {
	if utf8.Valid(data) {
		return Decode(data)
	}
	return decode(data, charmap.Windows1252.NewDecoder())
}

func decode(data []byte, unmarked transform.Transformer) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(unmarked), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return "", ErrEncoding
	}
	const dosEndOfFile = "\x1a"
	return strings.TrimSuffix(editorMarks.Replace(text), dosEndOfFile), nil
}

// Load returns the bytes of a file that may hold at most so many MiB.
func Load(path string, mebibytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(mebibytes)<<20+1))
	if len(data) > mebibytes<<20 {
		return nil, fmt.Errorf("%s: the file is larger than %d MiB", path, mebibytes)
	}
	return data, err
}
