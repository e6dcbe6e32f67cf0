package conf

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
)

// Validate type-checks the Storm keys that are present, and reports every
// mismatch. It refuses nothing that Storm accepts; unknown keys pass, and so do
// those that Storm checks only when a daemon starts.
func (m Map) Validate() error {
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(m)) {
		k, known := stormKinds[key]
		if known && !k.daemonOnly && !k.accepts(plain(m[key])) {
			errs = append(errs, errors.New(key+" "+k.complaint(key, m[key])))
		}
	}
	return errors.Join(errs...)
}

// A kind is a set of values. The zero kind holds every value.
type kind struct {
	name       string           // completes "must be ..."
	holds      func(v any) bool // v is plain and not nil
	required   bool             // null is refused
	daemonOnly bool             // not checked in a topology's conf
}

func (k kind) accepts(v any) bool {
	if v == nil {
		return !k.required
	}
	return k.holds == nil || k.holds(v)
}

// complaint continues a sentence that starts with key.
func (k kind) complaint(key string, v any) string {
	if !showable(key, plain(v)) {
		return k.entryComplaint(v)
	}
	text := "must be " + k.name + ", not " + show(v)
	if s, ok := v.(string); ok {
		if bare, err := parseJSON([]byte(s)); err == nil && k.accepts(bare) {
			text += "; remove the quotes"
		}
	}
	return text
}

// entryComplaint is a complaint that names the entry at fault, and shows no value.
func (k kind) entryComplaint(v any) string { return "must be " + k.name + k.culprit(v) }

// culprit names the entry that keeps a map out of the kind, without its value. It is empty if v is no such map.
func (k kind) culprit(v any) string {
	entries, _ := plain(v).(map[string]any)
	if !k.accepts(map[string]any{}) {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if !k.accepts(map[string]any{name: entries[name]}) {
			return "; see its entry " + show(name)
		}
	}
	return ""
}

var (
	aString  = kind{name: "a string", holds: is[string]}
	aBoolean = kind{name: "true or false", holds: is[bool]}
	aMap     = kind{name: "a map", holds: is[map[string]any]}

	aNumber            = kind{name: "a number", holds: is[json.Number]}
	aPositiveNumber    = number("a positive number", func(f float64) bool { return f > 0 })
	aNonNegativeNumber = number("a number of 0 or more", func(f float64) bool { return f >= 0 })

	anInteger           = integer("a 32-bit integer", math.MinInt32, math.MaxInt32)
	aPositiveInteger    = integer("a positive 32-bit integer", 1, math.MaxInt32)
	aNonNegativeInteger = integer("a 32-bit integer of 0 or more", 0, math.MaxInt32)

	aStringList   = listOf("a list of strings", aString)
	aStringOrList = either("a string or a list of strings", aString, aStringList)
	aStringMap    = mapOf("a map of strings", aString)
	aNumberMap    = mapOf("a map of numbers", aNumber)
)

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func notNull(k kind) kind {
	k.required = true
	return k
}

func daemonOnly(k kind) kind {
	k.daemonOnly = true
	return k
}

func number(name string, ok func(float64) bool) kind {
	return kind{name: name, holds: func(v any) bool {
		n, isNumber := v.(json.Number)
		f, _ := n.Float64() // Out of range gives an infinity, as in Java.
		return isNumber && ok(f)
	}}
}

// integer also holds 30.0, as Storm's validation does.
func integer(name string, least, most float64) kind {
	return number(name, func(f float64) bool { return f == math.Trunc(f) && least <= f && f <= most })
}

func oneOf(values ...string) kind {
	return kind{name: "one of " + strings.Join(values, ", "), holds: func(v any) bool {
		s, ok := v.(string)
		return ok && slices.Contains(values, s)
	}}
}

func either(name string, a, b kind) kind {
	return kind{name: name, holds: func(v any) bool { return a.accepts(v) || b.accepts(v) }}
}

func listOf(name string, item kind) kind {
	return kind{name: name, holds: func(v any) bool {
		list, ok := v.([]any)
		return ok && !slices.ContainsFunc(list, func(v any) bool { return !item.accepts(v) })
	}}
}

func mapOf(name string, value kind) kind {
	return kind{name: name, holds: func(v any) bool {
		m, ok := v.(map[string]any)
		for _, item := range m {
			ok = ok && value.accepts(item)
		}
		return ok
	}}
}

// record holds maps that have all the given fields, and perhaps others.
func record(fields map[string]kind) kind {
	return kind{holds: func(v any) bool {
		m, ok := v.(map[string]any)
		for name, k := range fields {
			item, present := m[name]
			ok = ok && present && k.accepts(item)
		}
		return ok
	}}
}
