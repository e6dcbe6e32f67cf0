package storm

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// positive stands for any figure above zero, which the UI may give as a number or as text.
type positive struct{}

// fields is what a reply has to hold, by paths such as "bolts.0.acked". The step "#" is the length of a list.
type fields map[string]any

// testUI reads what each of the UI's pages reads, while the topology runs in two workers under two Nimbos.
func testUI(t *testing.T, s *site) {
	ui := s.storm.UI(t, s.settings)
	api := "http://" + ui.Addr + "/api/v1/"
	topology := "topology/" + s.id
	testbed.Eventually(t, jvmPatience, "both workers' figures", func() bool {
		reply := getJSON(t, api+topology)
		return matches(lookUp(reply, "workers.0.uptimeSeconds"), positive{}) && matches(lookUp(reply, "workers.1.uptimeSeconds"), positive{})
	})
	owner := fmt.Sprint(lookUp(getJSON(t, api+topology), "owner"))

	for path, want := range map[string]fields{
		"cluster/summary": {
			"supervisors": 2, "topologies": 1, "slotsTotal": 4, "slotsUsed": 2, "slotsFree": 2, "executorsTotal": 5, "tasksTotal": 7,
		},
		"cluster/configuration": {"storm.zookeeper.root": s.settings["storm.zookeeper.root"]},
		"nimbus/summary": {
			"nimbuses.#": 2, "nimbuses.0.host": "127.0.0.1", "nimbuses.0.status": "Leader", "nimbuses.0.nimbusUpTimeSeconds": positive{},
			"nimbuses.1.host": "127.0.0.2", "nimbuses.1.status": "Not a Leader",
		},
		"topology/summary": {
			"topologies.#": 1, "topologies.0.id": s.id, "topologies.0.status": "ACTIVE", "topologies.0.workersTotal": 2,
			"topologies.0.uptimeSeconds": positive{}, "topologies.0.assignedTotalMem": positive{}, "topologies.0.replicationCount": 2,
		},
		topology: {
			"name": "words", "workers.#": 2, "msgTimeout": 10, "topologyStats.#": 4, "topologyStats.0.acked": positive{},
			"spouts.#": 1, "spouts.0.spoutId": "words", "spouts.0.emitted": positive{}, "spouts.0.completeLatency": positive{},
			"bolts.#": 1, "bolts.0.boltId": "sink", "bolts.0.executors": 2, "bolts.0.tasks": 4, "bolts.0.executed": positive{},
			"bolts.0.errorPort": positive{},
		},
		topology + "?sys=true&window=600": {"bolts.#": 2, "bolts.0.executed": positive{}, "bolts.1.executed": positive{}},
		topology + "/component/words": {
			"componentType": "spout", "spoutSummary.0.acked": positive{}, "outputStats.0.stream": "default",
			"outputStats.0.emitted": positive{}, "executorStats.#": 1, "executorStats.0.uptimeSeconds": positive{},
		},
		topology + "/component/sink": {
			"componentType": "bolt", "boltStats.0.executed": positive{}, "inputStats.0.component": "words", "inputStats.0.acked": positive{},
			"executorStats.#": 2, "executorStats.0.acked": positive{}, "executorStats.1.acked": positive{}, "componentErrors.#": 1,
		},
		topology + "/visualization": {
			"words.:type": "spout", "words.:transferred": positive{}, "words.:latency": positive{},
			"sink.:stats.#": 2, "sink.:inputs.0.:component": "words", "sink.:inputs.0.:grouping": "fields",
		},
		topology + "/logconfig": {"namedLoggerLevels.org.example.chatty.target_level": "DEBUG"},
		"supervisor/summary": {
			"supervisors.#": 2, "supervisors.0.slotsUsed": 1, "supervisors.1.slotsUsed": 1, "supervisors.0.totalMem": positive{},
		},
		"supervisor?host=127.0.0.3": {
			"supervisors.#": 1, "supervisors.0.uptimeSeconds": positive{}, "supervisors.0.version": s.storm.Version,
			"workers.#": 1, "workers.0.topologyId": s.id, "workers.0.uptimeSeconds": positive{}, "workers.0.componentNumTasks.sink": 2,
			"workers.0.assignedMemOnHeap": positive{},
		},
		"owner-resources": {"owners.#": 1, "owners.0.owner": owner, "owners.0.totalWorkers": 2},
		"owner-resources/" + url.PathEscape(owner): {
			"totalTopologies": 1, "totalTasks": 7, "totalMemoryUsage": positive{}, "topologies.0.id": s.id,
		},
	} {
		reply := getJSON(t, api+path)
		for field, value := range want {
			if got := lookUp(reply, field); !matches(got, value) {
				t.Errorf("%s: %s is %v, want %#v", path, field, got, value)
			}
		}
	}

	acked := func() any { return lookUp(getJSON(t, api+topology), "spouts.0.acked") }
	before := acked()
	testbed.Eventually(t, jvmPatience, "the figures to move", func() bool { return acked() != before })
}

func getJSON(t *testing.T, address string) (reply any) {
	t.Helper()
	response, err := (&http.Client{Timeout: jvmPatience}).Get(address)
	drive.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	drive.Must(t, err)
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &reply) != nil {
		t.Fatalf("%s: %s: %.2000s", address, response.Status, body)
	}
	return reply
}

// lookUp returns nil for a path that leads nowhere. An object's keys may have dots of their own.
func lookUp(value any, path string) any {
	if path == "" {
		return value
	}
	switch value := value.(type) {
	case []any:
		step, rest, _ := strings.Cut(path, ".")
		if step == "#" {
			return len(value)
		}
		if i, err := strconv.Atoi(step); err == nil && i < len(value) {
			return lookUp(value[i], rest)
		}
	case map[string]any:
		for key, child := range value {
			if rest, ok := strings.CutPrefix(path+".", key+"."); ok {
				return lookUp(child, strings.TrimSuffix(rest, "."))
			}
		}
	}
	return nil
}

func matches(got, want any) bool {
	if want == (positive{}) {
		figure, err := strconv.ParseFloat(fmt.Sprint(got), 64)
		return err == nil && figure > 0
	}
	return fmt.Sprint(got) == fmt.Sprint(want)
}
