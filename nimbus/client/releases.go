package client

import "time"

// Release is a version of a topology's name, which is running or is kept for a rollback.
type Release struct {
	// Number counts a name's releases from 1.
	Number int    `json:"number"`
	ID     string `json:"id"`
	Owner  string `json:"owner"`
	// Version is its topology.version, if it set one.
	Version   string    `json:"version,omitempty"`
	Submitted time.Time `json:"submitted"`
	// Running is set for the version that has the name. The others have Ended.
	Running bool      `json:"running,omitempty"`
	Ended   time.Time `json:"ended,omitzero"`
	// Expires is set while no topology has the name.
	Expires time.Time `json:"expires,omitzero"`
	JarSize int64     `json:"jar_size"`
	// Problem, if set, is why it could not be started again.
	Problem string `json:"problem,omitempty"`
}

// Rollback is what Nimbus has begun in order to go back to a release.
type Rollback struct {
	// Release is the number gone back to. It is 0 if a deploy that was under way is being turned back instead.
	Release int `json:"release"`
	// ID is that of the version which is to serve.
	ID string `json:"id"`
	// Deploy is nil if no topology had the name, so that the release was simply started.
	Deploy *Deploy `json:"deploy,omitempty"`
}
