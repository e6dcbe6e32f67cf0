package conf

import (
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/options"
)

// An effect is what follows from a setting that Nimbo cannot honour.
type effect int

const (
	stopsNimbus effect = iota // it bears on security, placement or storage
	stopsAll                  // and clients cannot honour it either
	warns                     // it only reports
)

// A limit says which values of a key Nimbo honours.
type limit struct {
	key      string
	honoured func(m Map, key string) bool
	effect   effect
	advice   string
}

const (
	noScheme   = "it can only be digest. A login by SASL comes from the section Client of the JAAS file that nimbus.childopts names"
	noPlugins  = "Nimbo cannot load Java plug-ins; choose a class that its manual lists under \"Refused\", or keep Storm's Nimbus"
	noHadoop   = "Nimbo cannot load Java plug-ins, such as those that fetch Hadoop's tokens, and renews only with AutoTGT; keep Storm's Nimbus"
	noReporter = "Nimbo cannot load Java plug-ins, so nothing is reported there"
	viaNimbus  = "Nimbo keeps blobs at nimbo.store.url and serves them itself; remove the setting on every node"

	stormPackage = "org.apache.storm."
	tlsTransport = "security.auth.tls.TlsTransportPlugin"
	authorizers  = "security.auth.authorizer."
	zkSchemeKey  = "storm.zookeeper.auth.scheme"
	strategies   = "scheduler.resource.strategies."
	jmxReporter  = "daemon.metrics.reporters.JmxPreparableReporter"
	reportersKey = "storm.daemon.metrics.reporter.plugins"
	jaasKey      = options.JAASKey
	childoptsKey = options.ChildoptsKey
)

// limits is everything that Nimbo refuses or skips. Of the rows for one key, only
// the first that objects is reported.
var limits = []limit{
	{"storm.cluster.mode", isDistributed, stopsNimbus, `set it to "distributed", or run "nimbo dev" for a single node`},

	{"nimbus.thrift.transport", isTransport, stopsAll, noPlugins},
	{"supervisor.thrift.transport", isTransport, stopsNimbus, noPlugins},
	{"storm.thrift.transport", unless("nimbus.thrift.transport", isTransport), stopsAll, noPlugins},
	{"storm.thrift.transport", unless("supervisor.thrift.transport", isTransport), stopsNimbus, noPlugins},
	{"nimbus.thrift.tls.transport", only(tlsTransport), stopsAll, noPlugins},

	{"nimbus.authorizer", only(authorizers+"SimpleACLAuthorizer", authorizers+"SimpleWhitelistAuthorizer",
		authorizers+"NoopAuthorizer", authorizers+"DenyAuthorizer"), stopsNimbus, noPlugins},
	{"nimbus.impersonation.authorizer", only(authorizers+"ImpersonationAuthorizer",
		authorizers+"NoopAuthorizer", authorizers+"DenyAuthorizer"), stopsNimbus, noPlugins},
	{"storm.principal.tolocal", only("security.auth.DefaultPrincipalToLocal", "security.auth.KerberosPrincipalToLocal",
		"security.auth.X509CertPrincipalToLocal"), stopsNimbus, noPlugins},
	{"storm.group.mapping.service", only("security.auth.ShellBasedGroupsMapping", "security.auth.FixedGroupsMapping"), stopsNimbus, noPlugins},
	{zkSchemeKey, isDigest, stopsNimbus, noScheme},
	{"nimbus.autocredential.plugins.classes", only(), stopsNimbus, noHadoop},
	{"nimbus.credential.renewers.classes", only("security.auth.kerberos.AutoTGT"), stopsNimbus, noHadoop},
	{"storm.oci.allowed.images", only(), stopsNimbus, "Nimbo does not check topologies' OCI images; keep Storm's Nimbus"},
	{"nimbus.topology.validator", only("nimbus.DefaultTopologyValidator", "nimbus.StrictTopologyValidator"), stopsNimbus, noPlugins},

	{"storm.scheduler", only("scheduler.DefaultScheduler", "scheduler.EvenScheduler", "scheduler.IsolationScheduler",
		"scheduler.multitenant.MultitenantScheduler", "scheduler.resource.ResourceAwareScheduler"), stopsNimbus, noPlugins},
	{"topology.scheduler.strategy", within(strategies + "scheduling."), stopsNimbus, noPlugins},
	{priorityKey, within(strategies + "priority."), stopsNimbus, noPlugins},
	{"blacklist.scheduler.strategy", only("scheduler.blacklist.strategies.DefaultBlacklistStrategy",
		"scheduler.blacklist.strategies.RasBlacklistStrategy"), stopsNimbus, noPlugins},
	{"storm.network.topography.plugin", only("networktopography.DefaultRackDNSToSwitchMapping"), stopsNimbus,
		"Nimbo cannot load Java plug-ins; remove the setting from Nimbo's conf, and map hosts to racks in " + racksName},
	{"nimbus.local.assignments.backend.class", only("assignments.InMemoryAssignmentBackend"), stopsNimbus, noPlugins},
	{"nimbus.worker.heartbeats.recovery.strategy.class", only("nimbus.TimeOutWorkerHeartbeatsRecoveryStrategy"), stopsNimbus, noPlugins},

	{"storm.cluster.state.store", except("cluster.PaceMakerStateStorageFactory", "pacemaker.pacemaker_state_factory"), stopsNimbus,
		"Nimbo does not read heartbeats from Pacemaker; remove the setting on every node"},
	{"storm.cluster.state.store", only("cluster.ZKStateStorageFactory", "cluster_state.zookeeper_state_factory"), stopsNimbus, noPlugins},
	{"storm.meta.serialization.delegate", only(
		"serialization.GzipThriftSerializationDelegate", "serialization.GzipBridgeThriftSerializationDelegate",
		"serialization.ZstdBridgeThriftSerializationDelegate",
	), stopsNimbus, "Nimbo writes cluster state as gzipped Thrift, which every daemon has to read; remove the setting on every node"},
	{"nimbus.blobstore.class", only("blobstore.LocalFsBlobStore"), stopsNimbus, viaNimbus},
	{"supervisor.blobstore.class", only("blobstore.NimbusBlobStore"), stopsNimbus, viaNimbus},
	{"client.blobstore.class", only("blobstore.NimbusBlobStore"), stopsNimbus, viaNimbus},

	{reportersKey, only(jmxReporter), warns, noReporter},
	{"storm.cluster.metrics.consumer.register", only(), warns, noReporter},
	{"storm.metricstore.class", only("metricstore.rocksdb.RocksDbStore"), warns, noReporter},
	{"blacklist.scheduler.reporter", only("scheduler.blacklist.reporters.LogReporter"), warns, noReporter},
	{"nimbus.topology.action.notifier.plugin.class", only(), warns, noReporter},
}

// ignored lists the keys, or with a final dot the prefixes, that only tune a Java Nimbus.
var ignored = []string{
	"blobstore.cleanup.enable",
	"nimbus.assignments.service.",
	"nimbus.queue.size",
	"nimbus.supervisor.timeout.secs",
	"nimbus.thrift.threads",
	"nimbus.thrift.tls.max_buffer_size",
	"nimbus.thrift.tls.threads",
	"resource.aware.scheduler.constraint.max.state.search",
	"resource.aware.scheduler.max.topology.scheduling.attempts",
	"scheduling.timeout.seconds.per.topology",
	"storm.blobstore.inputstream.buffer.size.bytes",
	"storm.daemon.metrics.reporter.",
	"storm.metricstore.rocksdb.",
	"storm.zookeeper.retry.",
}

// checkSupport applies limits, and returns the user's keys that are ignored.
func (l *loader) checkSupport() (ignoredKeys []string) {
	reported := map[string]bool{}
	for _, row := range limits {
		if reported[row.key] || !l.daemon && row.effect != stopsAll || row.honoured(l.values, row.key) {
			continue
		}
		reported[row.key] = true
		value := show(l.values[row.key]) + ", which is "
		if !showable(row.key, l.values[row.key]) {
			value = ""
		}
		if row.effect == warns {
			l.warnf("%s is %sskipped: %s", l.where(row.key), value, row.advice)
		} else {
			l.failf(row.key, "is %snot supported: %s", value, row.advice)
		}
	}
	for key := range l.user.values {
		if l.daemon && !reported[key] && isIgnored(key) {
			ignoredKeys = append(ignoredKeys, key)
		}
	}
	slices.Sort(ignoredKeys)
	return ignoredKeys
}

func isIgnored(key string) bool {
	return slices.ContainsFunc(ignored, func(k string) bool {
		return key == k || strings.HasSuffix(k, ".") && strings.HasPrefix(key, k)
	})
}

func holdsMaps(v any) bool {
	list, _ := v.([]any)
	return is[map[string]any](v) || slices.ContainsFunc(list, is[map[string]any])
}

// only honours no value, and the given classes of Storm's, alone or in a list.
func only(classes ...string) func(Map, string) bool {
	return func(m Map, key string) bool {
		return !holdsMaps(m[key]) && !slices.ContainsFunc(m.Strings(key), func(name string) bool {
			short, isStorms := strings.CutPrefix(name, stormPackage)
			return name != "" && (!isStorms || !slices.Contains(classes, short))
		})
	}
}

func except(classes ...string) func(Map, string) bool {
	return func(m Map, key string) bool {
		return !slices.Contains(classes, strings.TrimPrefix(m.String(key), stormPackage))
	}
}

// within honours the classes of one of Storm's packages.
func within(pkg string) func(Map, string) bool {
	return func(m Map, key string) bool {
		name := m.String(key)
		return name == "" || strings.HasPrefix(name, stormPackage+pkg)
	}
}

// unless also honours any value that the key override makes moot.
func unless(override string, honoured func(Map, string) bool) func(Map, string) bool {
	return func(m Map, key string) bool { return m.String(override) != "" || honoured(m, key) }
}

var isTransport = only("security.auth.SimpleTransportPlugin", "security.auth.plain.PlainSaslTransportPlugin",
	"security.auth.digest.DigestSaslTransportPlugin", "security.auth.kerberos.KerberosSaslTransportPlugin", tlsTransport)

func isDistributed(m Map, key string) bool { return m.String(key) == "distributed" }

func isDigest(m Map, key string) bool { return m.String(key) == "" || m.String(key) == "digest" }
