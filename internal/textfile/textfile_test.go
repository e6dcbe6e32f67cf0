package textfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const clean = "a: é€\nb: 2\n"

func encode(t *testing.T, enc encoding.Encoding, text string) []byte {
	data, err := enc.NewEncoder().Bytes([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	for _, enc := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n", "\n\ufeff"} {
			for _, decode := range []func([]byte) (string, error){Decode, DecodeJava} {
				if text, err := decode(encode(t, enc, strings.ReplaceAll(clean, "\n", end)+"\x1a")); text != clean || err != nil {
					t.Errorf("%v with %q gave %q, %v", enc, end, text, err)
				}
			}
		}
	}
	if text, err := DecodeJava(encode(t, charmap.Windows1252, clean)); text != clean || err != nil {
		t.Errorf("Latin-1 gave %q, %v", text, err)
	}
}

func TestWhatStormCannotReadIsRefused(t *testing.T) {
	for _, enc := range []encoding.Encoding{
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), utf32.UTF32(utf32.BigEndian, utf32.UseBOM), unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	} {
		if _, err := Decode(encode(t, enc, clean)); !errors.Is(err, ErrEncoding) {
			t.Errorf("%v gave %v", enc, err)
		}
	}
}

func TestLoadRefusesALargeFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	for size, want := range map[int]bool{1 << 20: true, 1<<20 + 1: false} {
		if err := os.WriteFile(path, make([]byte, size), 0o600); err != nil {
			t.Fatal(err)
		}
		if data, err := Load(path, 1); (err == nil && len(data) == size) != want {
			t.Errorf("%d bytes gave %d, %v", size, len(data), err)
		}
	}
}
