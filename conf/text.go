package conf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// maxFileSize is above the 3 Mi characters that Storm reads.
const maxFileSize = 8 << 20

func readFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		err = fmt.Errorf("%s: a configuration file may hold at most %d MiB", name, maxFileSize>>20)
	}
	return data, errors.Join(err, f.Close())
}

// editorMarks removes byte order marks, which joined files also have in the
// middle, and gives every line the same ending.
var editorMarks = strings.NewReplacer("\ufeff", "", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// decodeText returns a file's text as UTF-8. Bytes that make no sense become
// U+FFFD, since they do no harm in a comment; lossy reports that there were any.
func decodeText(data []byte) (text string, lossy bool) {
	if enc := wideEncoding(data); enc != nil {
		if decoded, err := enc.NewDecoder().Bytes(data); err == nil {
			data, lossy = decoded, bytes.ContainsRune(decoded, utf8.RuneError)
		}
	}
	text = strings.ToValidUTF8(string(data), string(utf8.RuneError))
	const dosEndOfFile = "\x1a"
	return strings.TrimSuffix(editorMarks.Replace(text), dosEndOfFile), lossy || !utf8.Valid(data)
}

// wideEncoding recognises UTF-16 and UTF-32 as the YAML specification does: by a
// byte order mark, or by the zero bytes of a first character that is ASCII.
func wideEncoding(data []byte) encoding.Encoding {
	at := func(i int, s string) bool { return len(data) > i && bytes.HasPrefix(data[i:], []byte(s)) }
	switch {
	case at(0, "\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case at(0, "\xff\xfe\x00\x00"), at(1, "\x00\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case at(0, "\xfe\xff"), at(0, "\x00"):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case at(0, "\xff\xfe"), at(1, "\x00"):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return nil
}
