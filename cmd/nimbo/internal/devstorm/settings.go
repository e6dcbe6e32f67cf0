package devstorm

import (
	_ "embed"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nimbo-project/nimbo/conf"
)

// smallJVM makes a JVM start quickly and stay small, at the cost of its top speed.
const smallJVM = "-Xms16m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData"

// A release's own log settings also send to syslog, and would put a daemon's last words in a second file.
var (
	//go:embed daemon.xml
	daemonLogging []byte
	//go:embed worker.xml
	workerLogging []byte
)

// zooKeeperConf has its data directory relative to storm/, where the daemons run, so no path needs escaping.
const zooKeeperConf = `clientPortAddress=%s
clientPort=%d
dataDir=./zookeeper
tickTime=2000
maxClientCnxns=0
preAllocSize=1024
autopurge.purgeInterval=1
admin.enableServer=false
`

// clusterSettings adds to those of plain nimbo dev what the Nimbus, the supervisor and the workers share.
func clusterSettings(plain conf.Map, p *ports) conf.Map {
	settings := maps.Clone(plain)
	maps.Copy(settings, conf.Map{
		"storm.zookeeper.servers": []string{loopback},
		"storm.zookeeper.port":    p.zooKeeper,
		"supervisor.thrift.port":  p.supervisor,

		"worker.childopts":                    "-Xmx%HEAP-MEM%m " + smallJVM,
		"topology.worker.logwriter.childopts": "-Xmx64m " + smallJVM,

		"executor.metrics.frequency.secs":                2,
		"supervisor.localizer.update.blob.interval.secs": 5,
		"supervisor.monitor.frequency.secs":              1,
		"supervisor.worker.shutdown.sleep.secs":          1,
		"task.refresh.poll.secs":                         1,
	})
	return settings
}

// writeConf writes the files that ZooKeeper, the supervisor and the workers read.
func writeConf(dir Dir, cluster conf.Map, p *ports) error {
	settings := maps.Clone(cluster)
	maps.DeleteFunc(settings, func(key string, _ any) bool { return strings.HasPrefix(key, "nimbo.") })
	maps.Copy(settings, conf.Map{
		"storm.local.dir":             dir.supervisorData(),
		"storm.log.dir":               dir.Logs(),
		"storm.log4j2.conf.dir":       dir.conf(),
		"storm.workers.artifacts.dir": dir.workerLogs(),
		"supervisor.slots.ports":      p.slots,
	})
	stormConf, err := yaml.Marshal(settings)
	if err != nil {
		return err
	}
	for name, content := range map[string][]byte{
		"storm.yaml": stormConf,
		"zoo.cfg":    fmt.Appendf(nil, zooKeeperConf, loopback, p.zooKeeper),
		"daemon.xml": daemonLogging,
		"worker.xml": workerLogging,
	} {
		if err := os.WriteFile(filepath.Join(dir.conf(), name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// daemonOptions returns the JVM options of ZooKeeper and the supervisor.
func daemonOptions(dir Dir) []string {
	return append(strings.Fields(smallJVM), "-Xmx256m",
		"-Dlog4j.configurationFile=conf/daemon.xml",
		"-Dstorm.log.dir="+dir.Logs())
}
