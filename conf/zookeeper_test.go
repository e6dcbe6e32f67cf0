package conf

import (
	"errors"
	"strings"
	"testing"
)

func withServers(port int, entries ...string) (*Settings, error) {
	return FromMap(Map{zkServersKey: entries, "storm.zookeeper.port": port, "storm.local.hostname": "localhost"})
}

func TestOneEntryCanListSeveralZooKeeperServers(t *testing.T) {
	for _, c := range []struct {
		entry   string
		port    int
		servers string
		warning string
	}{
		{"a,b", 2181, "a:2181 b:2181", ""},
		{" a , b ", 2181, "a:2181 b:2181", ""},
		{",a,,b,", 2181, "a:2181 b:2181", ""},
		{"[::1]:7,::2", 2181, "[::1]:7 [::2]:2181", ""},
		{"a:7,b", 8, "a:7 b:8", ""},
		{"a:7,b:8", 2181, "a:7 b:8", `has a port in "b:8"`},
		{"a,b", 8, "a:8 b:8", `"a" before a comma, so Storm's workers dial it on port 2181`},
	} {
		t.Run(c.entry, func(t *testing.T) {
			s, err := withServers(c.port, c.entry)
			if err != nil {
				t.Fatal(err)
			}
			equal(t, "servers", s.ZooKeeper.Servers, strings.Fields(c.servers))
			warnings := strings.Join(s.Warnings, "\n")
			equal(t, "warns", strings.Contains(warnings, zkServersKey), c.warning != "")
			fails(t, errors.New(warnings), c.warning)
		})
	}
}

func TestBadZooKeeperServersAreRefused(t *testing.T) {
	for entry, want := range map[string]string{
		" , ":       "no empty name",
		"a:,b":      `"a:", whose port`,
		"a,b:65536": `"b:65536", whose port`,
	} {
		_, err := withServers(2181, "good", entry)
		fails(t, err, want)
	}
}
