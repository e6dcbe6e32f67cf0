// Package state reads and writes the state that Storm's daemons share in ZooKeeper, in Storm's own paths and encodings.
package state

import "github.com/nimbo-project/nimbo/internal/wire"

// Storm's directories, under storm.zookeeper.root. Most hold one node for each topology, named by its id.
const (
	StormsDir       = wire.StormsDir
	AssignmentsDir  = "/assignments"
	WorkerBeatsDir  = "/workerbeats"
	ErrorsDir       = "/errors"
	BackpressureDir = "/backpressure"
	CredentialsDir  = "/credentials"
	LogConfigsDir   = "/logconfigs"
	ProfilerDir     = "/profilerconfigs"
	SupervisorsDir  = wire.SupervisorsDir

	// HistoryDir is Nimbo's own.
	HistoryDir = "/nimbo/history"
)

var (
	// TopologyDirs lists the directories whose nodes end with their topology.
	TopologyDirs = []string{
		AssignmentsDir, WorkerBeatsDir, ErrorsDir, BackpressureDir, CredentialsDir, LogConfigsDir, ProfilerDir,
		KeysDir(TokenServices[0]), KeysDir(TokenServices[1]), KeysDir(TokenServices[2]),
	}
	// Dirs lists the directories that a Nimbus creates.
	Dirs = append([]string{StormsDir, SupervisorsDir, HistoryDir, wire.NimbusesDir, wire.LatchDir}, TopologyDirs...)
)

// TokenServices lists the services that a topology's workers get a token for.
var TokenServices = []wire.WorkerTokenServiceType{
	wire.WorkerTokenServiceType_NIMBUS, wire.WorkerTokenServiceType_DRPC, wire.WorkerTokenServiceType_SUPERVISOR,
}

// KeysDir returns the directory of the keys that verify a service's tokens, by topology and version.
func KeysDir(service wire.WorkerTokenServiceType) string { return "/secretkeys/" + service.String() }
