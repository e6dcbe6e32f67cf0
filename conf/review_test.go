package conf

import (
	"errors"
	"strings"
	"testing"
)

func review(t *testing.T, text string) *Review {
	t.Helper()
	inTree(t, map[string]string{"f": minimal + text})
	return ReviewNimbus(Source{File: "f", Overrides: []string{"nimbus.queue.size=1"}})
}

func lines(sentences []string) error { return errors.New(strings.Join(sentences, "\n")) }

func TestReviewGoesOnPastRefusals(t *testing.T) {
	r := review(t, `nimbus.thrift.threads: 8
nimbus.thrift.transport: a.Custom
storm.thrift.transport: a.Hidden
storm.zookeeper.port: none
storm.daemon.metrics.reporter.plugins: [a.Csv]
nimbus.seeds: [elsewhere]
supervisor.thrift.transport: org.apache.storm.security.auth.SimpleTransportPlugin
`)
	equal(t, "refusals", len(r.Refused), 2)
	fails(t, lines(r.Refused), "f:4: nimbus.thrift.transport", "f:6: storm.zookeeper.port")
	equal(t, "warnings", len(r.Warnings), 2)
	fails(t, lines(r.Warnings), "f:7: storm.daemon.metrics.reporter.plugins", "not among nimbus.seeds")
	equal(t, "Ignored", r.Ignored, []string{
		"-c: nimbus.queue.size has no effect on Nimbo", "f:3: nimbus.thrift.threads has no effect on Nimbo",
	})
	equal(t, "Seeds", r.Settings.Seeds, []string{"elsewhere"})
	equal(t, "Refuses", []bool{r.Refuses("storm.zookeeper."), r.Refuses("nimbo.")}, []bool{true, false})
	equal(t, "Locate", []string{r.Locate("nimbus.seeds: bad"), r.Locate("other")}, []string{"f:8: nimbus.seeds: bad", "other"})
}

func TestReviewWithoutSettings(t *testing.T) {
	for text, want := range map[string]string{
		"a: [":                                "invalid YAML",
		"storm.zookeeper.auth.scheme: digest": "storm.zookeeper.auth.payload is not set",
	} {
		r := review(t, text)
		fails(t, lines(r.Refused), want)
		equal(t, "Settings", r.Settings, nil)
		equal(t, "ignored", len(r.Ignored), 1)
	}
}
