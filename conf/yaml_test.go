package conf

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func yamlAsJSON(t *testing.T, text string) string {
	t.Helper()
	l, err := parseYAML("f", []byte(text))
	if err != nil {
		t.Errorf("parseYAML(%q): %v", text, err)
	}
	return string(l.values.JSON())
}

func TestYAMLScalars(t *testing.T) {
	for text, want := range map[string]string{
		"yes": `true`, "Off": `false`, "y": `"y"`, "tRUE": `"tRUE"`, `"no"`: `"no"`, "": `null`, "~": `null`,
		"10_000": `10000`, "0755": `493`, "089": `"089"`, "0o17": `"0o17"`, "-0x1F": `-31`, "0b11": `3`, "+1": `1`,
		"1:30": `90`, "1:05": `65`, "1:60": `"1:60"`, "12345678901234567890": `12345678901234567890`,
		"768.0": `768.0`, "1.": `1.0`, ".5": `0.5`, "1e3": `1000.0`, "1:30.5": `90.5`, "1.2.3": `"1.2.3"`,
		"!!str 1": `"1"`, "!!float 1": `1.0`, `!!int "7"`: `7`, "2024-01-02": `"2024-01-02"`, "|\n  1\n": `"1\n"`,
	} {
		equal(t, text, yamlAsJSON(t, "k: "+text), `{"k":`+want+`}`)
	}
}

func TestYAMLStructure(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       `{}`,
		"# only\n# comments\n":                   `{}`,
		"---\n":                                  `{}`,
		" a : 1\n b: 2\n":                        `{"a":1,"b":2}`,
		"a: {x: 1}\na: {2: 2}":                   `{"a":{"2":2}}`,
		"a: &l [1]\nb: *l":                       `{"a":[1],"b":[1]}`,
		"a: 1\n<<: [{a: 2, b: 2}, {b: 3, c: 3}]": `{"a":1,"b":2,"c":3}`,
		"a: &m {x: 1}\nb: {<<: *m, \"<<\": 2}":   `{"a":{"x":1},"b":{"<<":2,"x":1}}`,
	} {
		equal(t, text, yamlAsJSON(t, text), want)
	}
}

func TestYAMLAsPeopleSaveIt(t *testing.T) {
	const clean = "a: é\nb: |\n  x\n  y\n"
	files := []string{
		"\ufeff" + clean, "# one\n\ufeff" + clean, "# caf\xe9\n" + clean, clean + "\x1a",
		strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
	}
	for _, enc := range []encoding.Encoding{
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		text, err := enc.NewEncoder().String(clean)
		equal(t, "error", err, nil)
		files = append(files, text)
	}
	for _, text := range files {
		equal(t, fmt.Sprintf("%q", text), yamlAsJSON(t, text), `{"a":"\u00e9","b":"x\ny\n"}`)
	}
}

func TestYAMLErrors(t *testing.T) {
	bomb := "a0: &a0 [x]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"a: 1\nb:\n\t- x\n":             "f:3: invalid YAML: found character that cannot start any token; indent with spaces",
		"#\na: [1]\nb: [2]\n c: 3":      "f:4: invalid YAML",
		"a: 1\nb: *gone\nc: 1":          "f:2: invalid YAML: unknown anchor",
		"a: 1\nb: \x01":                 "f:2: invalid YAML: control characters are not allowed",
		"\xff\xfe\x00\x00a\x00\x00\x00": "f: the file has NUL bytes, as UTF-32 does",
		"```yaml\na: 1":                 "remove the Markdown fence",
		"a: 1\nb:\u00a02\nc: 3":         "f:2: invalid YAML: could not find expected ':'; retype the line",
		"a:1":                           `f:1: expected lines of "key: value"`,
		"a: 1\n---\nb: 2":               "f:2: a second YAML document",
		"a:\n - .inf":                   "f:2: a: the value is not a finite number",
		"a: !!int x":                    "f:1: a: the value cannot be read as !!int",
		"a: !java.io.File {b: 1}":       "f:1: a: the tag is not supported",
		"a: {{ template }}":             "f:1: a: a key must be a string",
		"a: caf\xe9":                    "f:1: a: the text is not UTF-8",
		"a: 1\n\u00a0b: 2":              `the key "\u00a0b" has an invisible character`,
		"a: &a [*a]":                    "f:1: a: the value contains itself",
		"a: &a {<<: *a}":                "f:1: a: the value contains itself",
		"<<: 1":                         `f:1: "<<" takes a map`,
		bomb:                            "too large once its aliases are expanded",
	} {
		_, err := parseYAML("f", []byte(text))
		fails(t, err, want)
	}
}
