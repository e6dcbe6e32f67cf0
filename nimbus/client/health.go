package client

import "time"

// The states of a [Health].
const (
	// HealthStarting means that nothing is wrong, but not all workers have reported steadily yet.
	HealthStarting = "starting"
	// HealthHealthy means that every worker has been seen working.
	HealthHealthy = "healthy"
	// HealthTrouble means that the topology lacks slots or blobs, or that a worker is failing.
	HealthTrouble = "trouble"
	// HealthStopped means that the topology has been killed, or has given its slots to a new version.
	HealthStopped = "stopped"
	// HealthUnknown means that no leader has given a verdict.
	HealthUnknown = "unknown"
)

// Health is the leader's verdict on a topology or a worker.
type Health struct {
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Since is when a topology's State last changed.
	Since time.Time `json:"since,omitzero"`
}

// Condition is how the topology that has a name is doing.
type Condition struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Status is ACTIVE, INACTIVE, REBALANCING or KILLED.
	Status string `json:"status"`
	Health Health `json:"health"`
	// Deploy is the latest one that the topology was a version of, if any. It may have ended.
	Deploy *Deploy `json:"deploy,omitempty"`
}

// Description is a Condition and the details behind it.
type Description struct {
	Condition
	Owner     string    `json:"owner"`
	Submitted time.Time `json:"submitted"`
	Workers   []Worker  `json:"workers"`
	// Errors has the latest of each component that has reported one, by component.
	Errors []ComponentError `json:"errors"`
	Blobs  []TopologyBlob   `json:"blobs"`
}

// Worker is one process of a topology.
type Worker struct {
	Host       string `json:"host"`
	Port       int    `json:"port"`
	Supervisor string `json:"supervisor"`
	Executors  int    `json:"executors"`
	Health     Health `json:"health"`
	// Restarts counts how often it has died, on this slot or on earlier ones.
	Restarts int `json:"restarts"`
	// Heard is when it last reported, and zero if it has not on this slot.
	Heard time.Time `json:"heard,omitzero"`
}

// ComponentError is an error that a spout or bolt has reported.
type ComponentError struct {
	Component string    `json:"component"`
	Time      time.Time `json:"time"`
	Host      string    `json:"host"`
	Port      int       `json:"port"`
	Text      string    `json:"text"`
}

// TopologyBlob is a blob that a topology's workers download.
type TopologyBlob struct {
	Key     string `json:"key"`
	Size    int64  `json:"size"`
	Missing bool   `json:"missing,omitempty"`
}
