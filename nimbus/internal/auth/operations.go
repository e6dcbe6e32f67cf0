package auth

// A class says who may make a call under SimpleACLAuthorizer. Admins may make them all.
type class int

const (
	// open calls pass every authorizer. Blobs have ACLs of their own.
	open class = iota + 1
	// discovery is how everybody finds the leader: cluster users, and supervisors too.
	discovery
	supervisors
	clusterUsers
	topologyReaders
	topologyUsers
)

// classes has every Thrift method. One that is missing is denied.
var classes = byMethod(map[class][]string{
	open: {
		"beginCreateBlob", "beginUpdateBlob", "uploadBlobChunk", "finishBlobUpload", "cancelBlobUpload",
		"beginBlobDownload", "downloadBlobChunk", "getBlobMeta", "setBlobMeta", "deleteBlob", "listBlobs",
		"isRemoteBlobExists", "getBlobReplication", "updateBlobReplication", "createStateInZookeeper",
		"getTopologyHistory",
	},
	discovery: {"getLeader"},
	supervisors: {
		"beginFileDownload", "downloadChunk", "processWorkerMetrics", "getSupervisorAssignments",
		"sendSupervisorWorkerHeartbeats",
	},
	clusterUsers: {
		"submitTopology", "submitTopologyWithOpts", "beginFileUpload", "uploadChunk", "finishFileUpload",
		"getNimbusConf", "getClusterInfo", "isTopologyNameAllowed", "getTopologySummaries", "getTopologySummary",
		"getTopologySummaryByName", "getSupervisorPageInfo", "getOwnerResourceSummaries",
	},
	topologyReaders: {
		"getTopologyConf", "getTopology", "getUserTopology", "getTopologyInfo", "getTopologyInfoWithOpts",
		"getTopologyInfoByName", "getTopologyInfoByNameWithOpts", "getTopologyPageInfo", "getComponentPageInfo",
		"getComponentPendingProfileActions", "getLogConfig",
	},
	topologyUsers: {
		"killTopology", "killTopologyWithOpts", "rebalance", "activate", "deactivate", "uploadNewCredentials",
		"setLogConfig", "setWorkerProfiler", "debug", "sendSupervisorWorkerHeartbeat",
	},
})

func byMethod(table map[class][]string) map[string]class {
	all := map[string]class{}
	for c, methods := range table {
		for _, method := range methods {
			all[method] = c
		}
	}
	return all
}
