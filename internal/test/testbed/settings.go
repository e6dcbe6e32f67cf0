package testbed

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"go.yaml.in/yaml/v3"
)

// Settings returns the settings of a fresh cluster, with a root and a bucket of its own. A nil S3 leaves out the store,
// for a cluster of Storm's own daemons.
//
// Storm knows only one ZooKeeper port, so an ensemble of several is listed as host:port, which only Nimbo reads.
func Settings(t testing.TB, e *Ensemble, s *S3) map[string]any {
	t.Helper()
	settings := e.settings(Root(t))
	if s != nil {
		maps.Copy(settings, s.settings(s.NewBucket(t)))
	}
	return settings
}

func (e *Ensemble) settings(root string) map[string]any {
	servers := []string{loopback}
	if len(e.nodes) > 1 {
		servers = e.Addrs()
	}
	return map[string]any{
		"storm.zookeeper.servers": servers,
		"storm.zookeeper.port":    e.nodes[0].port,
		"storm.zookeeper.root":    root,
	}
}

func (s *S3) settings(bucket string) map[string]any {
	return map[string]any{
		"nimbo.store.url":   "s3://" + bucket + "/store",
		"nimbo.s3.endpoint": s.Endpoint,
	}
}

// With returns a copy of settings with the overrides applied in order.
func With(settings map[string]any, overrides ...map[string]any) map[string]any {
	merged := map[string]any{}
	maps.Copy(merged, settings)
	for _, override := range overrides {
		maps.Copy(merged, override)
	}
	return merged
}

// withNimbus completes the settings by which clients find a Nimbus, and returns its host and port.
func withNimbus(t testing.TB, settings map[string]any) (complete map[string]any, host string, port int) {
	t.Helper()
	host, ok := settings["storm.local.hostname"].(string)
	if !ok {
		host = loopback
	}
	port, ok = settings["nimbus.thrift.port"].(int)
	if !ok {
		port = FreePort(t)
	}
	return With(map[string]any{"nimbus.seeds": []string{host}, "nimbus.thrift.port": port}, settings), host, port
}

// clusterWide leaves out the settings that belong to one process.
func clusterWide(settings map[string]any) map[string]any {
	common := With(settings)
	for _, key := range []string{"storm.local.dir", "storm.local.hostname", "nimbo.bind.address", "nimbo.http.address"} {
		delete(common, key)
	}
	return common
}

// writeConfig writes dir/storm.yaml.
func writeConfig(dir string, settings map[string]any) (path string, err error) {
	text, err := yaml.Marshal(settings)
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, "storm.yaml")
	return path, os.WriteFile(path, text, 0o644)
}
