// Package options holds the settings that are kept out of package conf's exported API.
package options

import "time"

// Options are checked values of nimbo.* keys, and of the schedulers' keys.
type Options struct {
	// S3Addressing is "auto", "path" or "virtual".
	S3Addressing string
	Releases     Releases
	Scheduling   Scheduling
	// Given has the keys that the operator has set, as opposed to the defaults.
	Given []string
}

// Releases says which ended versions of topologies are kept for a rollback.
type Releases struct {
	// Keep is how many of a name's releases each owner keeps.
	Keep int
	// Retention is how long they outlast the name's last topology.
	Retention time.Duration
}
