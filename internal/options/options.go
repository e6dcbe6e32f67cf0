// Package options holds the settings that are no part of package conf's exported API.
package options

// Options are checked values of nimbo.* keys.
type Options struct {
	// S3Addressing is "auto", "path" or "virtual".
	S3Addressing string
}
