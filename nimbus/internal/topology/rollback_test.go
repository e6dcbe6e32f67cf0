package topology

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// resubmitted stores a topology as ann, and then submits it again as the user, once the cluster has changed.
func resubmitted(t *testing.T, cluster, changes, confJSON, user string) (first, second *Definition) {
	t.Helper()
	s := submission(confJSON)
	s.User = "ann"
	first, err := Prepare(clusterWith(t, cluster), s)
	if err != nil {
		t.Fatal(err)
	}
	now := clusterWith(t, cluster).With(parse(t, changes))
	s.User = user
	s.Code = first.Code
	if s.ConfJSON, err = first.ConfToResubmit(now, Storms{}, user); err != nil {
		t.Fatal(err)
	}
	if second, err = Prepare(now, s); err != nil {
		t.Fatal(err)
	}
	return first, second
}

const (
	lockedCluster = `{"storm.zookeeper.auth.scheme": "digest"}`
	annsLogin     = `{"storm.zookeeper.topology.auth.scheme": "digest", "storm.zookeeper.topology.auth.payload": "ann:secret"}`
)

func TestResubmittingChangesNothing(t *testing.T) {
	const system = `{"storm.topology.metrics.system.reporters": [{"class": "System"}]}`
	for name, c := range map[string]struct{ cluster, conf string }{
		"plain":                              {},
		"its own settings":                   {"", `{"topology.workers": 3, "colour": "red", "ratio": 1.0, "topology.kryo.register": ["A", {"B": "C"}]}`},
		"system reporters":                   {system, ""},
		"its own reporters too":              {system, `{"topology.metrics.reporters": [{"class": "Own"}, {"class": "System"}]}`},
		"a heap below the default's request": {"", `{"topology.worker.max.heap.size.mb": 64.0}`},
		"its login":                          {lockedCluster, annsLogin},
	} {
		t.Run(name, func(t *testing.T) {
			first, second := resubmitted(t, c.cluster, "", c.conf, "ann")
			if before, after := string(first.Conf.JSON()), string(second.Conf.JSON()); before != after {
				t.Errorf("the conf was\n%s\nand is\n%s", before, after)
			}
			if before, after := fmt.Sprint(first.components), fmt.Sprint(second.components); before != after {
				t.Errorf("the components were\n%s\nand are\n%s", before, after)
			}
		})
	}
}

func TestResubmittingFindsTheClusterWhereItIsNow(t *testing.T) {
	_, d := resubmitted(t,
		`{"storm.zookeeper.servers": ["old"], "nimbus.seeds": ["old"]}`,
		`{"storm.zookeeper.servers": ["new"], "nimbus.seeds": ["new"], "topology.workers": 7}`, "", "ann")
	got := fmt.Sprint(d.Conf.Strings("storm.zookeeper.servers"), d.Conf.Strings("nimbus.seeds"), d.workers)
	if want := "[new] [new] 1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestResubmittingGivesNobodyAnothersLogin(t *testing.T) {
	_, d := resubmitted(t, lockedCluster, "", annsLogin, "bob")
	if stored := string(d.Conf.JSON()); strings.Contains(stored, "secret") || d.ZooKeeperPayload() == "" || d.Owner() != "bob" {
		t.Errorf("bob's conf is %s", stored)
	}
	if _, d = resubmitted(t, "", lockedCluster, "", "ann"); d.ZooKeeperPayload() == "" {
		t.Error("it has no login, though the cluster has come to need one")
	}
}

func TestResizedIsHeldToTheQuotas(t *testing.T) {
	_, d := resubmitted(t, "", "", "", "ann")
	base := d.Base(time.Now(), wire.TopologyStatus_ACTIVE)
	r := Release{Workers: 3, Executors: map[string]int32{"words": 1, "sink": 1, eventLoggerID: 0}}
	resized, err := d.Resized(clusterWith(t, ""), base, r)
	if err != nil || resized.NumWorkers != 3 || resized.ComponentExecutors["sink"] != 1 {
		t.Errorf("got %v, %v", resized, err)
	}
	_, err = d.Resized(clusterWith(t, "").With(conf.Map{"nimbus.slots.perTopology": 2}), base, r)
	if err == nil || !strings.Contains(err.Error(), "nimbus.slots.perTopology") {
		t.Errorf("got %v", err)
	}
}
