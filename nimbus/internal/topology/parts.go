package topology

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A part is a user component, whichever of the three Thrift types holds it.
type part struct {
	id     string
	spout  bool // or state spout
	object *wire.ComponentObject
	common *wire.ComponentCommon
	conf   conf.Map // common.JSONConf, parsed
}

func (p *part) hint() int {
	if p.common.ParallelismHint == nil {
		return 1
	}
	return int(*p.common.ParallelismHint)
}

// blame names the component in an error about it.
func (p *part) blame(err error) error {
	return fmt.Errorf("component %.200q: %w", p.id, err)
}

// readParts returns the components of code, sorted by id. Thrift's decoder
// lets through nil structs and empty unions; after this check none is left.
func readParts(code *wire.StormTopology) ([]part, error) {
	if code == nil {
		return nil, errors.New("the topology structure is missing")
	}
	n := len(code.Spouts) + len(code.Bolts) + len(code.StateSpouts)
	if n > maxComponents {
		return nil, limitComponents.Errorf("the topology has %d components; the limit is %d", n, maxComponents)
	}
	parts := make([]part, 0, n)
	for id, s := range code.Spouts {
		s = orZero(s)
		parts = append(parts, part{id: id, spout: true, object: s.SpoutObject, common: s.Common})
	}
	for id, s := range code.StateSpouts {
		s = orZero(s)
		parts = append(parts, part{id: id, spout: true, object: s.StateSpoutObject, common: s.Common})
	}
	for id, b := range code.Bolts {
		b = orZero(b)
		parts = append(parts, part{id: id, object: b.BoltObject, common: b.Common})
	}
	slices.SortFunc(parts, func(a, b part) int { return strings.Compare(a.id, b.id) })
	for i := range parts {
		p := &parts[i]
		if i > 0 && p.id == parts[i-1].id {
			return nil, p.blame(errors.New("the id is used more than once"))
		}
		if err := p.read(); err != nil {
			return nil, p.blame(err)
		}
	}
	return parts, nil
}

// read checks what can be checked of one component alone, and parses its conf.
func (p *part) read() error {
	if err := checkID(p.id); err != nil {
		return err
	}
	if p.common == nil {
		return errors.New("its definition is missing")
	}
	if p.object == nil || p.object.CountSetFieldsComponentObject() != 1 || !argumentsSet(p.object.JavaObject) {
		return errors.New("it needs exactly one of serialized Java, a shell command or a complete Java object")
	}
	for _, id := range sortedKeys(p.common.Streams) {
		if err := checkID(id); err != nil {
			return fmt.Errorf("stream %q: %w", id, err)
		}
		if p.common.Streams[id] == nil {
			return fmt.Errorf("stream %q: its definition is missing", id)
		}
	}
	for from, g := range p.common.Inputs {
		if from == nil {
			return errors.New("an input has no source")
		}
		if g == nil || g.CountSetFieldsGrouping() != 1 || !argumentsSet(g.CustomObject) {
			return fmt.Errorf("its input from %q needs exactly one complete grouping", from.ComponentId)
		}
	}
	var err error
	if p.conf, err = componentConf(p.common); err != nil {
		return fmt.Errorf("its conf: %w", err)
	}
	return nil
}

func checkID(id string) error {
	switch {
	case isSystem(id):
		return fmt.Errorf("ids that start with %q are reserved for Storm", systemPrefix)
	case !utf8.ValidString(id): // Java would read, and sort, a different id
		return errors.New("the id is not valid UTF-8")
	}
	return nil
}

// argumentsSet reports whether each argument of o, if any, has one value.
func argumentsSet(o *wire.JavaObject) bool {
	return o == nil || !slices.ContainsFunc(o.ArgsList, func(a *wire.JavaObjectArg) bool {
		return a == nil || a.CountSetFieldsJavaObjectArg() != 1
	})
}

func componentConf(common *wire.ComponentCommon) (conf.Map, error) {
	if common.GetJSONConf() == "" {
		return conf.Map{}, nil
	}
	return parseConf(common.GetJSONConf())
}

func parseConf(s string) (conf.Map, error) {
	if len(s) > maxConfBytes {
		return nil, limitConf.Errorf("it has %d bytes; the limit is %d", len(s), maxConfBytes)
	}
	return conf.ParseJSON([]byte(s))
}

// withCommons returns a copy of code in which edit has changed each
// component's ComponentCommon. edit gets a shallow copy, so it must replace
// maps and not write to them. The code must have passed readParts.
func withCommons(code *wire.StormTopology, edit func(id string, common *wire.ComponentCommon)) *wire.StormTopology {
	edited := func(id string, common wire.ComponentCommon) *wire.ComponentCommon {
		edit(id, &common)
		return &common
	}
	out := *code
	out.Spouts = make(map[string]*wire.SpoutSpec, len(code.Spouts))
	for id, s := range code.Spouts {
		out.Spouts[id] = &wire.SpoutSpec{SpoutObject: s.SpoutObject, Common: edited(id, *s.Common)}
	}
	out.StateSpouts = make(map[string]*wire.StateSpoutSpec, len(code.StateSpouts))
	for id, s := range code.StateSpouts {
		out.StateSpouts[id] = &wire.StateSpoutSpec{StateSpoutObject: s.StateSpoutObject, Common: edited(id, *s.Common)}
	}
	out.Bolts = make(map[string]*wire.Bolt, len(code.Bolts))
	for id, b := range code.Bolts {
		out.Bolts[id] = &wire.Bolt{BoltObject: b.BoltObject, Common: edited(id, *b.Common)}
	}
	return &out
}

func orZero[T any](p *T) *T {
	if p == nil {
		return new(T)
	}
	return p
}
