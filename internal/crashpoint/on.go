//go:build crashpoints

package crashpoint

import "os"

var chosen = os.Getenv("NIMBO_CRASH_AT")

// At ends the process with status 86, cleaning nothing up, if NIMBO_CRASH_AT names this place.
func At(name string) {
	if name == chosen {
		os.Exit(86)
	}
}
