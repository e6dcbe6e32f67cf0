// Package cluster reads and writes the state that Storm's daemons share in ZooKeeper, in Storm's own paths and encodings.
package cluster

// Storm's directories, under storm.zookeeper.root. Most hold one node for each topology, named by its id.
const (
	StormsDir       = "/storms"
	AssignmentsDir  = "/assignments"
	WorkerBeatsDir  = "/workerbeats"
	ErrorsDir       = "/errors"
	BackpressureDir = "/backpressure"
	CredentialsDir  = "/credentials"
	LogConfigsDir   = "/logconfigs"
	ProfilerDir     = "/profilerconfigs"
	SupervisorsDir  = "/supervisors"

	// HistoryDir is Nimbo's own.
	HistoryDir = "/nimbo/history"

	nimbusesDir = "/nimbuses"
	latchDir    = "/leader-lock"
)

var (
	// TopologyDirs lists the directories whose nodes end with their topology.
	TopologyDirs = []string{AssignmentsDir, WorkerBeatsDir, ErrorsDir, BackpressureDir, CredentialsDir, LogConfigsDir, ProfilerDir}
	// Dirs lists the directories that a Nimbus creates.
	Dirs = append([]string{StormsDir, SupervisorsDir, HistoryDir, nimbusesDir, latchDir}, TopologyDirs...)
)
