package topology

import "time"

// HealthState is a verdict on a topology or on one of its workers.
type HealthState string

// The verdicts.
const (
	// Starting has nothing wrong, but not all workers have reported steadily yet.
	Starting HealthState = "starting"
	Healthy  HealthState = "healthy"
	Trouble  HealthState = "trouble"
	// Stopped has been killed, or has given its slots to a new version.
	Stopped HealthState = "stopped"
	// Unknown is a follower's answer while no leader, or one that judges no health, is in charge.
	Unknown HealthState = "unknown"
)

// HealthStates lists the verdicts.
var HealthStates = []HealthState{Starting, Healthy, Trouble, Stopped, Unknown}

// Health is the leader's verdict on a topology.
type Health struct {
	State HealthState `json:"state"`
	// Reason is empty for Healthy. It never quotes what the topology's code has reported, so anybody may see it.
	Reason string `json:"reason,omitempty"`
	// Since is when the State last changed.
	Since time.Time `json:"since,omitzero"`
}

// WorkerRecord is what a worker has done wrong. It follows the worker to another slot, and to the next leader.
type WorkerRecord struct {
	Restarts int `json:"restarts,omitempty"`
	// Period is the time between its last two deaths, for as long as it counts as restarting again and again.
	Period time.Duration `json:"period,omitempty"`
	// Fault is why it was taken off its last slot, until it has been steady on another.
	Fault string `json:"fault,omitempty"`
}

// Verdict is what the leader tells the other Nimbuses of a topology.
type Verdict struct {
	Health
	SchedStatus string `json:"sched_status,omitempty"`
	// Workers has the records that are not empty, by "node:port".
	Workers map[string]WorkerRecord `json:"workers,omitempty"`
}
