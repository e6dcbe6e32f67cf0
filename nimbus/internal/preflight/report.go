package preflight

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
)

// A verdict starts each line of the report.
type verdict string

const (
	passed  verdict = "ok"
	failed  verdict = "FAIL"
	noted   verdict = "note"
	ignored verdict = "ignored"
	skipped verdict = "skipped"
)

type report struct {
	out      io.Writer
	failures int
}

func (r *report) section(title string) { _, _ = fmt.Fprintln(r.out, title) }

func (r *report) say(v verdict, text string) {
	if v == failed {
		r.failures++
	}
	if strings.ContainsFunc(text, unicode.IsControl) {
		text = strconv.Quote(text)
	}
	_, _ = fmt.Fprintf(r.out, "  %-8s %s\n", v, text)
}

// tried reports an attempt at what, and whether it succeeded.
func (r *report) tried(what string, err error) bool {
	switch {
	case err == nil:
		r.say(passed, what)
	case errors.Is(err, context.DeadlineExceeded):
		r.say(failed, fmt.Sprintf("%s: no answer in time: %v", what, err))
	default:
		r.say(failed, fmt.Sprintf("%s: %v", what, err))
	}
	return err == nil
}
