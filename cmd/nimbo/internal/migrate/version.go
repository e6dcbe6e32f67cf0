package migrate

import (
	"context"
	"fmt"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// stormVersion returns the version of a live Java Nimbus, or else of a supervisor, or "" if there is neither.
func stormVersion(ctx context.Context, zk coord.Client) (string, error) {
	nodes, err := coord.ReadDir(ctx, zk, wire.NimbusesDir)
	if err != nil {
		return "", err
	}
	for name, node := range nodes {
		if n := new(wire.NimbusSummary); handover.IsJava(name) && wire.Unmarshal(node.Data, n) == nil {
			return n.Version, nil
		}
	}
	nodes, err = coord.ReadDir(ctx, zk, wire.SupervisorsDir)
	newest := ""
	for _, node := range nodes { // Nimbus is upgraded first
		if s := new(wire.SupervisorInfo); wire.Unmarshal(node.Data, s) == nil {
			if checksums, err := versionsAreChecksums(s.GetVersion()); err == nil && (checksums || newest == "") {
				newest = s.GetVersion()
			}
		}
	}
	return newest, err
}

// versionsAreChecksums tells a Storm that gives a blob its CRC32C as version from one that gives it the file's time.
func versionsAreChecksums(stormVersion string) (bool, error) {
	var major, minor int
	if _, err := fmt.Sscanf(stormVersion, "%d.%d", &major, &minor); err != nil {
		return false, fmt.Errorf("%q is not a Storm version such as 2.6.4", stormVersion)
	}
	return major > 2 || major == 2 && minor >= 7, nil
}
