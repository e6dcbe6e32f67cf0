// Package state reads and writes the state that Storm's daemons share in ZooKeeper, in Storm's own paths and encodings.
package state

import (
	"strings"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Storm's directories, under storm.zookeeper.root. Most hold one node for each topology, named by its id.
const (
	stormsDir       = wire.StormsDir
	assignmentsDir  = "/assignments"
	workerBeatsDir  = "/workerbeats"
	errorsDir       = "/errors"
	backpressureDir = "/backpressure"
	credentialsDir  = "/credentials"
	logConfigsDir   = "/logconfigs"
	profilerDir     = "/profilerconfigs"
	supervisorsDir  = wire.SupervisorsDir

	// These are Nimbo's own.
	nimboDir     = "/nimbo"
	historyDir   = nimboDir + "/history"
	deadlinesDir = nimboDir + "/deadlines"
	retiredDir   = nimboDir + "/retired"
	deploysDir   = nimboDir + "/deploys"
	verdictsNode = nimboDir + "/health"
)

var (
	// topologyDirs lists the directories whose nodes end with their topology.
	topologyDirs = []string{
		assignmentsDir, workerBeatsDir, errorsDir, backpressureDir, credentialsDir, logConfigsDir, profilerDir, deadlinesDir, deploysDir,
		keysDir(TokenServices[0]), keysDir(TokenServices[1]), keysDir(TokenServices[2]),
	}
	// Dirs lists the directories that a Nimbus creates.
	Dirs = append([]string{nimboDir, stormsDir, supervisorsDir, historyDir, retiredDir, wire.NimbusesDir, wire.LatchDir}, topologyDirs...)
)

// CandidatesDir has a node for each Nimbus that others may remove from the election once its process is gone.
const CandidatesDir = nimboDir + "/candidates"

// isLatch reports whether the path could be that of a Nimbus's node in the election.
func isLatch(path string) bool {
	name, ok := strings.CutPrefix(path, wire.LatchDir+"/")
	return ok && coord.ValidName(name)
}

// TokenServices lists the services that a topology's workers get a token for.
var TokenServices = []wire.WorkerTokenServiceType{
	wire.WorkerTokenServiceType_NIMBUS, wire.WorkerTokenServiceType_DRPC, wire.WorkerTokenServiceType_SUPERVISOR,
}

// keysDir returns the directory of the keys that verify a service's tokens, by topology and version.
func keysDir(service wire.WorkerTokenServiceType) string { return "/secretkeys/" + service.String() }
