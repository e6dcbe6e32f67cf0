package topology

import (
	"fmt"
	"strings"
	"testing"
)

const resourceAware = `{"storm.scheduler": "org.apache.storm.scheduler.resource.ResourceAwareScheduler"}`

func TestAckersAreFixedAtSubmitByAnEstimateOfTheWorkers(t *testing.T) {
	tasks := sinkConf(`{"topology.tasks": 15}`)
	for confJSON, want := range map[string]string{
		`{}`: "3 1 0",
		`{"topology.ras.acker.executors.per.worker": 2, "topology.eventlogger.executors": null}`: "6 2 3",
		`{"topology.acker.executors": 7}`:                     "7 2 0",
		`{"topology.acker.executors": 0}`:                     "0 0 0",
		`{"topology.acker.resources.offheap.memory.mb": 640}`: "4 1 0",
		`{"topology.workers": 12}`:                            "5 1 0",
		`{"topology.worker.max.heap.size.mb": 1e9}`:           "1 1 0",
	} {
		d := reloaded(t, prepared(t, resourceAware, confJSON, tasks))
		if got := fmt.Sprint(d.Conf[keyAckers], " ", d.Conf[keyAckersPerWorker], " ", d.Conf[keyEventLoggers]); got != want {
			t.Errorf("%s gives the ackers, those for a worker and the event loggers %s, want %s", confJSON, got, want)
		}
	}
}

func TestMalformedConstraintsAreRefusedWhereTheyCount(t *testing.T) {
	for constraints, want := range map[string]string{
		`{"sink": {"incompatibleComponents": "gone", "maxNodeCoLocationCnt": "2"}}`: "",
		`{"sink": {"apart": "sink"}}`:                    `component "sink": "apart" is no constraint`,
		`{"sink": {"maxNodeCoLocationCnt": 0}}`:          `component "sink": maxNodeCoLocationCnt must be a positive integer`,
		`{"sink": {"incompatibleComponents": {"a": 1}}}`: `component "sink": incompatibleComponents must be`,
		`[["sink", "__acker"], ["sink"]]`:                "entry 2 must list two components",
	} {
		confJSON := `{"topology.ras.constraints": ` + constraints + `}`
		_, err := try(t, resourceAware, confJSON)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), keyConstraints+": "+want) {
			t.Errorf("%s: got %v, want %q", constraints, err, want)
		}
		prepared(t, "", confJSON)
	}
}
