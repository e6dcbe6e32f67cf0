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

	nimbusesDir = "/nimbuses"
	latchDir    = "/leader-lock"
)

// Dirs lists the directories that a Nimbus creates.
var Dirs = []string{
	StormsDir, AssignmentsDir, WorkerBeatsDir, ErrorsDir, BackpressureDir, CredentialsDir, LogConfigsDir, ProfilerDir,
	SupervisorsDir, nimbusesDir, latchDir,
}
