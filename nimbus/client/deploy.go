package client

import "time"

// Deploy is the replacement of one running version of a name by another.
type Deploy struct {
	Name string `json:"name"`
	// Old and New are the versions' ids.
	Old string `json:"old"`
	New string `json:"new"`
	// Phase is "starting", "draining", "probation", "finishing" and then "done", or else "rolling back" and then "failed".
	Phase string `json:"phase"`
	// Steps has the beginning of each phase so far.
	Steps []DeployStep `json:"steps"`
	// StopFirst is set if too few slots were spare, so that the old version had to stop before the new one could start.
	StopFirst bool `json:"stop_first,omitempty"`
	// Reason is why it is rolling back or has failed, and LastError what the new version's code last reported, if anything.
	Reason    string `json:"reason,omitempty"`
	LastError string `json:"last_error,omitempty"`
}

// DeployStep is the beginning of a phase.
type DeployStep struct {
	Phase string    `json:"phase"`
	Time  time.Time `json:"time"`
	Text  string    `json:"text"`
}
