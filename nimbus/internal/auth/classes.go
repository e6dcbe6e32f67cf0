package auth

// A Class says who may make a call under SimpleACLAuthorizer. Admins may make them all. The zero Class admits nobody.
type Class int

// The classes.
const (
	// Open calls pass every authorizer. Blobs have ACLs of their own.
	Open Class = iota + 1
	// Discovery is how everybody finds the leader: cluster users, and supervisors too.
	Discovery
	Supervisors
	ClusterUsers
	TopologyReaders
	TopologyUsers
	Admins
)
