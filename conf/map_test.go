package conf

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %#v, want %#v", what, got, want)
	}
}

func fails(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error = %v, want one with %q", err, part)
		}
	}
}

func mustJSON(t *testing.T, text string) Map {
	t.Helper()
	m, err := ParseJSON([]byte(text))
	if err != nil {
		t.Fatalf("ParseJSON(%s): %v", text, err)
	}
	return m
}

func TestJSONRoundTrip(t *testing.T) {
	for text, want := range map[string]string{
		`{"b": 768.0, "a": [3e1, 12345678901234567890, null]}`: `{"a":[3e1,12345678901234567890,null],"b":768.0}`,
		`{"é": "<😀> & \/"}`:                                    `{"\u00e9":"<\ud83d\ude00> & /"}`,
		`{"a": "\ud83d\ude00 \\ud83d \ufffd"}`:                 `{"a":"\ud83d\ude00 \\ud83d \ufffd"}`,
		"\ufeff{}\r\n":                                         `{}`,
	} {
		equal(t, text, string(mustJSON(t, text).JSON()), want)
	}
}

func TestJSONTakesGoValues(t *testing.T) {
	m := Map{"a": 1, "b": 768.0, "c": []string(nil), "d": Map{"e": []string{"x"}, "f": uint8(2)}, "g": json.Number("x")}
	equal(t, "JSON", string(m.JSON()), `{"a":1,"b":768.0,"c":[],"d":{"e":["x"],"f":2},"g":"x"}`)
	equal(t, "JSON of nil", string(Map(nil).JSON()), `{}`)
}

func TestParseJSONErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                     "line 1, column 1: the text ends too early",
		`{"a":`:                "column 6: the text ends too early",
		"{\n \"é\": x}":        "line 2, column 7: invalid character 'x'",
		`{} {}`:                "column 4: more text follows",
		`[1]`:                  "expected a JSON object, found [1]",
		`null`:                 "expected a JSON object, found null",
		`{"a":"\ud83d"}`:       `column 7: \ud83d is half of a surrogate pair`,
		`{"a":"\ude00\ud83d"}`: `\ude00 is half`,
		"{\"a\":\"\xe9\"}":     "column 7: the text is not UTF-8",
	} {
		_, err := ParseJSON([]byte(text))
		fails(t, err, want)
	}
}

func TestReaders(t *testing.T) {
	m := mustJSON(t, `{"int":30,"float":30.0,"text":"30","half":0.5,"big":9007199254740993,"huge":1e30,
		"nan":"NaN","null":null,"yes":true,"list":["a",null,1],"map":{"k":1}}`).With(Map{"go": 30})
	for key, want := range map[string]int{
		"int": 30, "float": 30, "text": 30, "go": 30, "big": 9007199254740993,
		"half": 0, "huge": 0, "nan": 0, "null": 0, "absent": 0, "yes": 0, "list": 0,
	} {
		if got, ok := m.Int(key); got != want || ok != (want != 0) {
			t.Errorf("Int(%s) = %d, %t, want %d", key, got, ok, want)
		}
	}
	half, _ := m.Float("half")
	equal(t, "Float", half, 0.5)
	equal(t, "Bool", []bool{m.Bool("yes"), m.Bool("null"), m.Bool("int")}, []bool{true, false, false})
	equal(t, "Strings", [][]string{m.Strings("list"), m.Strings("text"), m.Strings("null")}, [][]string{{"a", "1"}, {"30"}, nil})
	equal(t, "Map", []Map{m.Map("map"), m.Map("list")}, []Map{{"k": json.Number("1")}, nil})
}

func TestWithReplacesWholeKeys(t *testing.T) {
	base := Map{"a": Map{"x": 1}, "b": 1}
	equal(t, "overlay", string(base.With(Map{"a": Map{"y": 2}, "b": 2}, Map{"b": nil}).JSON()), `{"a":{"y":2},"b":null}`)
	equal(t, "base", string(base.JSON()), `{"a":{"x":1},"b":1}`)
}

func TestValidate(t *testing.T) {
	equal(t, "defaults", defaults().Validate(), nil)
	equal(t, "what Storm accepts", mustJSON(t, `{
		"unknown": [1], "topology.workers": 2.0, "topology.tasks": null, "topology.acker.executors": 0,
		"topology.users": [null], "topology.classpath": "a", "topology.kryo.register": ["A", {"B": "C"}],
		"topology.metrics.consumer.register": [{"class": "A", "parallelism.hint": 1, "argument": null}],
		"topology.blobstore.map": {"k": {"uncompress": true}}, "topology.ras.constraints": [["a", "b"]],
		"nimbus.monitor.freq.secs": "only daemons check this"}`).Validate(), nil)

	for text, want := range map[string]string{
		`{"topology.workers": 0}`:                                  "topology.workers must be a positive 32-bit integer, not 0",
		`{"topology.workers": "2"}`:                                `not "2"; remove the quotes`,
		`{"topology.workers": 1.5}`:                                "not 1.5",
		`{"topology.workers": 2147483648}`:                         "not 2147483648",
		`{"topology.message.timeout.secs": null}`:                  "not null",
		`{"topology.debug": "true"}`:                               "must be true or false",
		`{"topology.environment": {"A": 1}}`:                       "a map of strings",
		`{"topology.kryo.register": [{"A": 1}]}`:                   "a list of class names",
		`{"topology.metrics.consumer.register": [{"class": "A"}]}`: "parallelism.hint",
	} {
		fails(t, mustJSON(t, text).Validate(), want)
	}
	fails(t, Map{"topology.tasks": -1, "topology.users": 1}.Validate(), "topology.tasks", "topology.users")
}

func TestParseOverrides(t *testing.T) {
	for value, want := range map[string]string{
		"": `""`, "5": `5`, "768.0": `768.0`, "true": `true`, "yes": `"yes"`, "null": `null`,
		"a=b": `"a=b"`, `"5"`: `"5"`, "'5'": `"5"`, "127.0.0.1": `"127.0.0.1"`, "-Xmx1g -Da,b": `"-Xmx1g -Da,b"`,
		`["a","b"]`: `["a","b"]`, `[a, 10.0.0.1:1,]`: `["a","10.0.0.1:1"]`, `['a"', 1]`: `["a\"",1]`,
		`{a:1,b:{c:[http://x]},1:null}`: `{"1":null,"a":1,"b":{"c":["http://x"]}}`, `[a`: `"[a"`,
		"007": `7`, "1.": `1.0`, "+5": `"+5"`, " a ": `"a"`, "[a,,007]": `["a",7]`,
	} {
		m, err := ParseOverrides([]string{"k=earlier", "k=" + value})
		equal(t, "error", err, nil)
		equal(t, value, marshal(m["k"]), want)
	}
	_, err := ParseOverrides([]string{"alone", "=1", "password:hunter2", "k=\xe9"})
	fails(t, err, `expected key=value, found "alone"`, `found "="`, `found "password:"`, "not UTF-8")
}

// FuzzParse holds every reader to this: what it accepts survives being stored.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1.0,"\ud83d\ude00",null],"topology.workers":1}`, "a: &a {b: 0x1F, c: 1:30.5}\nd: {<<: [*a], e: !!float 1}",
		"\xff\xfea\x00:\x00 \x001\x00", "a: &a [*a]", "{a:[b,'c'],}", "a: 1\n b: [",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fromJSON, _ := ParseJSON(data)
		fromYAML, _ := parseYAML("fuzz", data)
		fromFlag, _ := ParseOverrides([]string{"k=" + string(data)})
		for _, m := range []Map{fromJSON, fromYAML.values, fromFlag} {
			again := mustJSON(t, string(m.JSON()))
			equal(t, "stored conf", again, Map(plain(m).(map[string]any)))
			equal(t, "validity", again.Validate() == nil, m.Validate() == nil)
		}
	})
}
