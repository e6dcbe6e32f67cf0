// Package limits names Nimbo's limits, and sizes its memory budgets from the memory that the process may use.
// docs/limits.md lists the limits.
package limits

import (
	"errors"
	"fmt"
)

// Name is a limit's label in the metrics. The package that enforces a limit declares it.
type Name string

// exceeded is a refusal at a limit.
type exceeded struct {
	error
	name Name
}

func (e exceeded) Unwrap() error { return e.error }

// Errorf returns a refusal at this limit. The message should say what the limit is, and what to do about it.
func (n Name) Errorf(format string, args ...any) error {
	return exceeded{fmt.Errorf(format, args...), n}
}

// Of returns the limit that err is a refusal at, if it is one.
func Of(err error) (Name, bool) {
	e, ok := errors.AsType[exceeded](err)
	return e.name, ok
}
