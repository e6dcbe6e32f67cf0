package report

import (
	"math"
	"strings"
)

// finite replaces with 0 what JSON cannot express.
func finite(x float64) float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return 0
	}
	return x
}

// figure returns x as an optional field.
func figure(x float64) *float64 { return new(finite(x)) }

// finiteValues returns a copy of m that is never nil.
func finiteValues[K comparable](m map[K]float64) map[K]float64 {
	values := make(map[K]float64, len(m))
	for key, x := range m {
		values[key] = finite(x)
	}
	return values
}

// entry returns the value under key, adding a zero one if there is none.
func entry[K comparable, V any](m map[K]*V, key K) *V {
	if m[key] == nil {
		m[key] = new(V)
	}
	return m[key]
}

// isSystem reports whether a component or stream is one of Storm's own.
func isSystem(id string) bool { return strings.HasPrefix(id, "__") }
