package faults

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// blob is the state of a key. Each upload to a key has a version of its own, and each ACL names an owner of its own.
// The zero blob is an absent key.
type blob struct {
	version int64
	meta
}

type meta struct {
	owner       string
	replication int32
}

type verb string

const (
	create   verb = "create"
	update   verb = "update"
	remove   verb = "delete"
	setMeta  verb = "set metadata"
	restore  verb = "restore"
	download verb = "download"
	getMeta  verb = "get metadata"
)

type outcome string

const (
	succeeded outcome = "ok"
	refused   outcome = "refused" // the key exists, for a create; it does not, for the rest
	failed    outcome = "failed"  // with no effect
	uncertain outcome = "uncertain"
)

// An op is one operation on a key. Its blob holds what it wrote or read.
type op struct {
	verb verb
	blob
	outcome   outcome
	client    int
	call, ret time.Duration // since the clients began
}

func (o op) String() string { return fmt.Sprintf("%s %v: %s", o.verb, o.blob, o.outcome) }

// step returns the state after o, and whether o's outcome is possible in the state b.
func step(b blob, o op) (next blob, possible bool) {
	exists := b != blob{}
	if applies := o.verb == restore || exists != (o.verb == create); !applies {
		return b, o.outcome != succeeded
	}
	next, possible = b, o.outcome != refused
	switch o.verb {
	case create:
		next = o.blob
	case update:
		next.version = o.version
	case restore:
		if next.version = o.version; !exists {
			next.meta = o.meta
		}
	case setMeta:
		next.meta = o.meta
	case remove:
		next = blob{}
	case download:
		possible = possible && b.version == o.version
	case getMeta:
		possible = possible && b == o.blob
	}
	return next, possible
}

var model = porcupine.Model{
	Init: func() any { return blob{} },
	Step: func(state, input, _ any) (bool, any) {
		next, possible := step(state.(blob), input.(op))
		return possible, next
	},
	DescribeOperation: func(input, _ any) string { return input.(op).String() },
}

// operations returns a key's history for porcupine. An uncertain write has no end, since it can land at any later time,
// and placing it last is as good as leaving it out. Each such write doubles the search, so two rules close most of them:
// one whose value was read had landed by then, and one that nobody could have noticed is left out.
func operations(history []op) (ops []porcupine.Operation) {
	for _, o := range history {
		if o.outcome == uncertain {
			o.ret = firstSeen(history, o)
		}
		if o.outcome == failed || o.ret == math.MaxInt64 && (o.verb == update || o.verb == setMeta) {
			continue
		}
		ops = append(ops, porcupine.Operation{ClientId: o.client, Input: o, Call: int64(o.call), Return: int64(max(o.call, o.ret))})
	}
	return ops
}

// firstSeen returns when the first read of a write's own value ended. A restore writes no value of its own.
func firstSeen(history []op, write op) time.Duration {
	first := time.Duration(math.MaxInt64)
	for _, o := range history {
		isRead := o.outcome == succeeded && (o.verb == download || o.verb == getMeta)
		same := write.version != 0 && o.version == write.version || write.owner != "" && o.owner == write.owner
		if isRead && same && write.verb != restore {
			first = min(first, o.ret)
		}
	}
	return first
}

// mayBeCollected reports whether a download that failed as damaged had an excuse: it outlasted the retention time, and
// another write may have replaced its content meanwhile. S3 servers may round their times down by a second.
func mayBeCollected(history []op, damaged op) bool {
	return damaged.ret-damaged.call >= retention-time.Second && slices.ContainsFunc(history, func(o op) bool {
		replaces := (o.verb == update || o.verb == remove || o.verb == restore) && o.version != damaged.version
		return replaces && o.call <= damaged.ret && (o.outcome == uncertain || o.outcome == succeeded && o.ret >= damaged.call)
	})
}

func checkHistories(t *testing.T, keys []*key) {
	began := time.Now()
	for _, k := range keys {
		for o, err := range k.damaged {
			if !mayBeCollected(k.history, o) {
				t.Errorf("%s: version %d was current or within its retention, but its download failed: %v", k.name, o.version, err)
			}
		}
		ops := operations(k.history)
		switch porcupine.CheckOperationsTimeout(model, ops, patience) {
		case porcupine.Unknown:
			t.Errorf("%s: no verdict on its %d operations within %v", k.name, len(ops), patience)
		case porcupine.Illegal:
			_, info := porcupine.CheckOperationsVerbose(model, ops, patience)
			t.Errorf("%s: its %d operations are not linearizable", k.name, len(ops))
			if err := porcupine.VisualizePath(model, info, filepath.Join(t.ArtifactDir(), k.name+".html")); err != nil {
				t.Error(err)
			}
		}
	}
	t.Logf("checked the histories of %d keys in %v", len(keys), time.Since(began).Round(time.Millisecond))
}

func TestModel(t *testing.T) {
	a, b := blob{1, meta{"a", 1}}, blob{2, meta{"b", 2}}
	created := op{verb: create, blob: a, outcome: succeeded}
	updated := func(o outcome) op { return op{verb: update, blob: blob{version: 2}, outcome: o} }
	read := func(version int64) op { return op{verb: download, blob: blob{version: version}, outcome: succeeded} }
	absent := op{verb: download, outcome: refused}
	for name, test := range map[string]struct {
		history []op // one after another
		legal   bool
	}{
		"update is read":                {[]op{created, updated(succeeded), read(2)}, true},
		"update is lost":                {[]op{created, updated(succeeded), read(1)}, false},
		"failed update is read":         {[]op{created, updated(failed), read(2)}, false},
		"uncertain update never lands":  {[]op{created, updated(uncertain), read(1)}, true},
		"uncertain update lands late":   {[]op{created, updated(uncertain), read(1), read(2)}, true},
		"uncertain update is undone":    {[]op{created, updated(uncertain), read(2), read(1)}, false},
		"update is read before it":      {[]op{created, read(2), updated(uncertain)}, false},
		"two creates succeed":           {[]op{created, {verb: create, blob: b, outcome: succeeded}}, false},
		"blob vanishes":                 {[]op{created, absent}, false},
		"uncertain delete lands late":   {[]op{created, {verb: remove, outcome: uncertain}, read(1), absent}, true},
		"deleted blob comes back":       {[]op{created, {verb: remove, outcome: succeeded}, read(1)}, false},
		"update brings back an old ACL": {[]op{created, {verb: setMeta, blob: blob{meta: b.meta}, outcome: succeeded}, updated(succeeded), {verb: getMeta, blob: blob{2, a.meta}, outcome: succeeded}}, false},
	} {
		for i := range test.history {
			test.history[i].call, test.history[i].ret = time.Duration(2*i), time.Duration(2*i+1)
		}
		if got := porcupine.CheckOperations(model, operations(test.history)); got != test.legal {
			t.Errorf("%s: linearizable is %v, want %v", name, got, test.legal)
		}
	}
}
