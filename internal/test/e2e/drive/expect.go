package drive

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless got and want are deeply equal.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// SameBytes is Equal for content that may be too long to print.
func SameBytes(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("%s: got %d bytes %.20q, want %d bytes %.20q", what, len(got), got, len(want), want)
	}
}

// Mentions fails the test unless text has each of the phrases.
func Mentions(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("no mention of %q in: %s", phrase, text)
		}
	}
}

// Throws fails the test unless err is the exception E, and its message has each of the phrases.
func Throws[E error](t testing.TB, err error, phrases ...string) {
	t.Helper()
	if _, ok := errors.AsType[E](err); !ok {
		t.Errorf("got %T (%v), want %v", err, err, reflect.TypeFor[E]())
		return
	}
	Mentions(t, err.Error(), phrases...)
}

// Noise returns bytes that do not compress, the same for each size.
func Noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16), byte(size >> 24)}).Read(data)
	return data
}
