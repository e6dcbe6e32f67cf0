package wire

// The directories in ZooKeeper that show who runs a cluster, and what runs on it.
const (
	NimbusesDir    = "/nimbuses"
	LatchDir       = "/leader-lock"
	StormsDir      = "/storms"
	SupervisorsDir = "/supervisors"
)

// NimboMark is in the names of a Nimbo's nodes under NimbusesDir and LatchDir, and tells them from a Java Nimbus's.
// Storm reads nothing from these names but the latch's sequence number.
const NimboMark = "nimbo@"

// A topology's blobs have its id and one of these as their keys.
const (
	JarSuffix  = "-stormjar.jar"
	ConfSuffix = "-stormconf.ser"
	CodeSuffix = "-stormcode.ser"
)
