package conf

import (
	"strings"
	"testing"
)

func loadText(t *testing.T, from func(Source) (*Settings, error), text string) *Settings {
	t.Helper()
	inTree(t, map[string]string{"f": minimal + text})
	return load(t, from, Source{File: "f"})
}

func TestClassesFromBeforeStorm1HaveTheirNewNames(t *testing.T) {
	classes := map[string]string{
		"storm.thrift.transport":             "security.auth.kerberos.KerberosSaslTransportPlugin",
		"nimbus.authorizer":                  "security.auth.authorizer.SimpleACLAuthorizer",
		"nimbus.topology.validator":          "nimbus.DefaultTopologyValidator",
		"storm.scheduler":                    "scheduler.EvenScheduler",
		"storm.messaging.transport":          "messaging.netty.Context",
		"nimbus.credential.renewers.classes": "security.auth.kerberos.AutoTGT",
	}
	text := ""
	for key, class := range classes {
		if class = "backtype.storm." + class; strings.HasSuffix(key, "classes") {
			class = "[" + class + "]"
		}
		text += key + ": " + class + "\n"
	}
	s := loadText(t, LoadNimbus, text)
	for key, class := range classes {
		equal(t, key, s.Storm.Strings(key), []string{stormPackage + class})
	}
}

func TestNimbusHostIsTheSeedUnlessThereAreSeeds(t *testing.T) {
	for _, from := range []func(Source) (*Settings, error){LoadNimbus, LoadClient} {
		s := loadText(t, from, "nimbus.host: old\n")
		equal(t, "seeds", [][]string{s.Seeds, s.Storm.Strings("nimbus.seeds")}, [][]string{{"old"}, {"old"}})
	}
	s := loadText(t, LoadNimbus, "nimbus.host: old\nnimbus.seeds: [localhost]\n")
	equal(t, "seeds", s.Seeds, []string{"localhost"})
	equal(t, "warnings", s.Warnings, []string{`f:3: nimbus.host has no effect, since nimbus.seeds is set; add "old" there if it is a Nimbus`})
}

func TestAJAASFileInChildoptsMeansZooKeeperLogins(t *testing.T) {
	s := loadText(t, LoadNimbus, "nimbus.childopts: -Dpin=hunter2 '-D"+jaasKey+"=/my jaas'\n")
	equal(t, "logins", s.ZooKeeperAuth(), true)
	equal(t, "whether topologies get the rest", strings.Contains(string(s.Storm.JSON()), "hunter2"), false)
}

func TestNoRefusalAdvisesRemovingASecuritySetting(t *testing.T) {
	for _, row := range limits {
		if strings.Contains(row.advice, "remove") && !hasPrefix(row.key, "storm.network.", "storm.cluster.state.", "storm.meta.") && !strings.HasSuffix(row.key, "blobstore.class") {
			t.Errorf("%s: %s", row.key, row.advice)
		}
	}
}

func TestPythonsBareWordsAreStoredAsStormStoresThem(t *testing.T) {
	m, err := ParseJSON([]byte(`{"a": NaN, "b": [Infinity, -Infinity, {"c": NaN}], "NaN": "\\\" NaN Infinity"}`))
	equal(t, "error", err, nil)
	const stored = `{"NaN":"\\\" NaN Infinity","a":NaN,"b":["Infinity","-Infinity",{"c":NaN}]}`
	equal(t, "stored", string(m.JSON()), stored)
	again, err := ParseJSON([]byte(stored))
	equal(t, "read again", []any{again, err}, []any{m, nil})
	_, isNumber := m.Float("a")
	equal(t, "whether NaN is a usable number", isNumber, false)
	fails(t, Map{"topology.workers": m["a"]}.Validate(), "not NaN")
}
