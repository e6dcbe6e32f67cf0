package javaobject

import (
	"reflect"
	"testing"
)

var sample = &Object{Class: Class{"a.Outer", -1}, Fields: map[string]any{
	"bytes": []byte{1, 2}, "flags": []bool{true, false},
	"inner": &Object{Class: Class{"a.Inner", 2}, Fields: map[string]any{}, Written: []any{Block{3}, []byte{4}}},
}}

// The tests of package kerberos exchange objects with a real JVM.
func TestWhatIsWrittenIsReadAndNoPartOfIt(t *testing.T) {
	data := Write(sample)
	if got, err := Read(data); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
	for n := range data {
		if _, err := Read(data[:n]); err == nil {
			t.Errorf("%d of %d bytes were read as an object", n, len(data))
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(Write(sample))
	f.Fuzz(func(t *testing.T, data []byte) {
		if o, err := Read(data); (o == nil) == (err == nil) {
			t.Errorf("got %v, %v", o, err)
		}
	})
}
