package api

import (
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
)

// A row says what the dispatcher does for one call before its handler runs.
type row struct {
	who   auth.Class
	about subject
	flags flags
}

// subject is what the argument that a handler gives to the dispatcher stands for.
type subject int

const (
	other        subject = iota // it is only logged
	blobKey                     // it has to be valid
	topologyName                // the topology is looked up, and the caller is authorized for it
	topologyID
	workerOf // the id of a topology that may have ended, and that only the leader looks up
)

type flags int

const (
	// leaderOnly calls fail on a follower, with the leader's name.
	leaderOnly flags = 1 << iota
	// needsBlobs calls fail if the topology's conf and code cannot be read.
	needsBlobs
	// routine calls come by the thousand, and are logged only when they fail.
	routine
	// throwsNothing calls declare no exception, so their errors go out as plain text.
	throwsNothing
	// throwsNoKeyErrors calls are about a key, but declare no exception for one that is absent.
	throwsNoKeyErrors
)

func (r row) has(f flags) bool { return r.flags&f != 0 }

// table has every Thrift method. One that is missing is denied.
var table = map[string]row{
	// Blobs
	"beginCreateBlob":        {auth.Open, blobKey, 0},
	"beginUpdateBlob":        {auth.Open, blobKey, 0},
	"uploadBlobChunk":        {auth.Open, other, routine},
	"finishBlobUpload":       {auth.Open, other, 0},
	"cancelBlobUpload":       {auth.Open, other, 0},
	"beginBlobDownload":      {auth.Open, blobKey, 0},
	"downloadBlobChunk":      {auth.Open, other, routine},
	"getBlobMeta":            {auth.Open, blobKey, 0},
	"setBlobMeta":            {auth.Open, blobKey, 0},
	"deleteBlob":             {auth.Open, blobKey, 0},
	"listBlobs":              {auth.Open, other, throwsNothing},
	"isRemoteBlobExists":     {auth.Open, blobKey, 0},
	"getBlobReplication":     {auth.Open, blobKey, 0},
	"updateBlobReplication":  {auth.Open, blobKey, 0},
	"createStateInZookeeper": {auth.Open, blobKey, throwsNothing},

	// The cluster
	"getLeader":                 {auth.Discovery, other, routine},
	"getNimbusConf":             {auth.ClusterUsers, other, 0},
	"getClusterInfo":            {auth.ClusterUsers, other, 0},
	"getTopologySummaries":      {auth.ClusterUsers, other, 0},
	"getTopologySummary":        {auth.ClusterUsers, topologyID, 0},
	"getTopologySummaryByName":  {auth.ClusterUsers, topologyName, 0},
	"getSupervisorPageInfo":     {auth.ClusterUsers, other, 0},
	"getOwnerResourceSummaries": {auth.ClusterUsers, other, 0},
	"getTopologyHistory":        {auth.Open, other, 0},

	// Submission
	"isTopologyNameAllowed":  {auth.ClusterUsers, other, 0},
	"beginFileUpload":        {auth.ClusterUsers, other, 0},
	"uploadChunk":            {auth.ClusterUsers, other, routine},
	"finishFileUpload":       {auth.ClusterUsers, other, 0},
	"submitTopology":         {auth.ClusterUsers, other, leaderOnly},
	"submitTopologyWithOpts": {auth.ClusterUsers, other, leaderOnly},

	// Reading a topology
	"getTopologyConf":                   {auth.TopologyReaders, topologyID, needsBlobs},
	"getTopology":                       {auth.TopologyReaders, topologyID, needsBlobs},
	"getUserTopology":                   {auth.TopologyReaders, topologyID, needsBlobs},
	"getTopologyInfo":                   {auth.TopologyReaders, topologyID, 0},
	"getTopologyInfoWithOpts":           {auth.TopologyReaders, topologyID, 0},
	"getTopologyInfoByName":             {auth.TopologyReaders, topologyName, 0},
	"getTopologyInfoByNameWithOpts":     {auth.TopologyReaders, topologyName, 0},
	"getTopologyPageInfo":               {auth.TopologyReaders, topologyID, 0},
	"getComponentPageInfo":              {auth.TopologyReaders, topologyID, needsBlobs},
	"getComponentPendingProfileActions": {auth.TopologyReaders, topologyID, needsBlobs | throwsNothing},
	"getLogConfig":                      {auth.TopologyReaders, topologyID, throwsNothing},

	// Changing a topology
	"killTopology":         {auth.TopologyUsers, topologyName, leaderOnly},
	"killTopologyWithOpts": {auth.TopologyUsers, topologyName, leaderOnly},
	"activate":             {auth.TopologyUsers, topologyName, leaderOnly},
	"deactivate":           {auth.TopologyUsers, topologyName, leaderOnly},
	"rebalance":            {auth.TopologyUsers, topologyName, leaderOnly},
	"debug":                {auth.TopologyUsers, topologyName, leaderOnly},
	"uploadNewCredentials": {auth.TopologyUsers, topologyName, leaderOnly},
	"setLogConfig":         {auth.TopologyUsers, topologyID, leaderOnly | throwsNothing},
	"setWorkerProfiler":    {auth.TopologyUsers, topologyID, leaderOnly | throwsNothing},

	// Nimbo's own: health and deploys
	"nimboGetHealth":  {auth.TopologyReaders, topologyName, routine},
	"nimboDescribe":   {auth.TopologyReaders, topologyName, leaderOnly},
	"nimboHoldTicket": {auth.ClusterUsers, other, leaderOnly | routine},

	// Nimbo's own: releases
	"nimboListReleases": {auth.ClusterUsers, other, 0},
	"nimboRollback":     {auth.ClusterUsers, other, leaderOnly},

	// Nimbo's own: drains
	"nimboListSupervisors": {auth.ClusterUsers, other, leaderOnly},
	"nimboSetDrained":      {auth.Admins, other, leaderOnly},

	// Nimbo's own: the store, and blobs' past
	"nimboGetStatus":     {auth.ClusterUsers, other, 0},
	"nimboGetUsage":      {auth.ClusterUsers, other, 0},
	"nimboListBlobs":     {auth.Open, other, 0},
	"nimboListDeleted":   {auth.Open, other, 0},
	"nimboGetHistory":    {auth.Open, blobKey, 0},
	"nimboBeginDownload": {auth.Open, blobKey, 0},
	"nimboPlanRestore":   {auth.Open, blobKey, 0},
	"nimboRestore":       {auth.Open, blobKey, 0},

	// Supervisors and workers
	"getSupervisorAssignments":       {auth.Supervisors, other, leaderOnly | routine},
	"sendSupervisorWorkerHeartbeats": {auth.Supervisors, other, routine},
	"sendSupervisorWorkerHeartbeat":  {auth.TopologyUsers, workerOf, routine},
	"processWorkerMetrics":           {auth.Supervisors, other, routine | throwsNothing},
	"beginFileDownload":              {auth.Supervisors, blobKey, throwsNoKeyErrors},
	"downloadChunk":                  {auth.Supervisors, other, routine},
}
