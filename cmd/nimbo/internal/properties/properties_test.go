package properties

import (
	"maps"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

const sample = `# a comment that ends in \
! another
token = s3cr=t#1
user:café
spaced\ key ${token}
pem=one\n\
    two
smile=\ud83d\uDE00\u00e9
path=C:\\ud83d\\ude00
quoted="a" ` + "\nempty"

func TestEverySpellingOfAFileReadsTheSame(t *testing.T) {
	want := map[string]string{
		"token": "s3cr=t#1", "user": "café", "spaced key": "${token}", "pem": "one\ntwo", "smile": "😀é",
		"path": `C:\ud83d\ude00`, "quoted": `"a" `, "empty": "",
	}
	for name, enc := range map[string]encoding.Encoding{
		"UTF-8": unicode.UTF8, "UTF-8 with a mark": unicode.UTF8BOM, "Latin-1": charmap.ISO8859_1,
		"UTF-16LE": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n", "\r"} {
			file, err := enc.NewEncoder().String(strings.ReplaceAll(sample, "\n", end))
			if err != nil {
				t.Fatal(err)
			}
			if got, err := parse([]byte(file)); err != nil || !maps.Equal(got, want) {
				t.Errorf("%s with %q: got %q, %v", name, end, got, err)
			}
		}
	}
}

func TestErrorsNameTheCauseAndNoSecret(t *testing.T) {
	for file, want := range map[string]string{
		"a=1\n=hunter2\n":               "line 2: expected key=value",
		"a=1\n\nb=C:\\users\\hunter2\n": `line 3: \u needs four`,
		"hunter2\\\n  b=1":              "more than one line",
		"a=hunter2\x00":                 "save it as UTF-8",
		"\ufeffa=hunter2\xe9":           "save it as UTF-8",
	} {
		if _, err := parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%.40q: got %v; want %q", file, err, want)
		}
	}
}
