// Package conf reads Storm's configuration files and gives Nimbo its settings.
//
// The package is exported for Nimbo's own use; programs should use nimbus/client.
package conf

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"strconv"
	"strings"
)

// Map is a Storm configuration. Parsed values are only nil, bool, string,
// json.Number, []any and map[string]any, so numbers keep their kind and digits:
// Java tells 768.0 from 768. Callers may also put in Go numbers, slices and
// maps. A key that holds nil differs from an absent one.
type Map map[string]any

// With returns a shallow copy of m overlaid by each of over in turn. Top-level
// keys are replaced whole, by nulls too.
func (m Map) With(over ...Map) Map {
	out := make(Map, len(m))
	maps.Copy(out, m)
	for _, o := range over {
		maps.Copy(out, o)
	}
	return out
}

// Int reads 30, 30.0 or "30". It reports false for an absent key, a null and
// anything that is not a whole number.
func (m Map) Int(key string) (int, bool) {
	if n, err := strconv.Atoi(m.String(key)); err == nil {
		return n, true
	}
	f, ok := m.Float(key)
	if !ok || f != math.Trunc(f) || math.Abs(f) >= math.MaxInt {
		return 0, false
	}
	return int(f), true
}

// Float reads a finite number, or a string that holds one.
func (m Map) Float(key string) (float64, bool) {
	f, err := strconv.ParseFloat(m.String(key), 64)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return 0, false
	}
	return f, true
}

// Bool reports whether the value is true, or the string "true" in any case.
func (m Map) Bool(key string) bool {
	return strings.EqualFold(m.String(key), "true")
}

// String returns a string, number or boolean as text, and anything else as "".
func (m Map) String(key string) string {
	s, _ := scalarText(plain(m[key]))
	return s
}

// Strings returns a list's scalars as text, leaving out nulls and nested
// values. A lone scalar counts as a list of one.
func (m Map) Strings(key string) []string {
	v := plain(m[key])
	list, ok := v.([]any)
	if !ok {
		list = []any{v}
	}
	var out []string
	for _, item := range list {
		if s, ok := scalarText(item); ok {
			out = append(out, s)
		}
	}
	return out
}

// Map returns a copy of a nested map, or nil if the value is not a map.
func (m Map) Map(key string) Map {
	nested, _ := plain(m[key]).(map[string]any)
	return nested
}

func scalarText(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case json.Number:
		return string(v), true
	case bool:
		return strconv.FormatBool(v), true
	}
	return "", false
}

// plain returns a deep copy of v that holds only the types of a parsed value.
func plain(v any) any {
	switch n := v.(type) {
	case nil, bool, string:
		return v
	case json.Number:
		if _, err := json.Marshal(n); err != nil || n == "" {
			return string(n)
		}
		return v
	}
	r := reflect.ValueOf(v)
	switch kind := r.Kind(); {
	case r.CanInt():
		return json.Number(strconv.FormatInt(r.Int(), 10))
	case r.CanUint():
		return json.Number(strconv.FormatUint(r.Uint(), 10))
	case r.CanFloat():
		return floatNumber(r.Float())
	case kind == reflect.Slice:
		list := make([]any, r.Len())
		for i := range list {
			list[i] = plain(r.Index(i).Interface())
		}
		return list
	case kind == reflect.Map:
		nested := make(map[string]any, r.Len())
		for key, value := range r.Seq2() {
			nested[fmt.Sprint(key.Interface())] = plain(value.Interface())
		}
		return nested
	}
	return fmt.Sprint(v)
}

// floatNumber spells f so that Java reads it back as a double. JSON has no
// infinity or NaN, and Storm writes null for them.
func floatNumber(f float64) any {
	text, err := json.Marshal(f)
	if err != nil {
		return nil
	}
	if !strings.ContainsAny(string(text), ".e") {
		text = append(text, ".0"...)
	}
	return json.Number(text)
}
