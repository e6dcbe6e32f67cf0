package topologies

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// A role is what a follower does with a call.
type role int

const (
	answers role = iota // as the leader does. These rows change nothing, and run first.
	refuses             // naming the leader
	ignores             // without an error
	serves              // by itself, so the whole row runs on it too
)

// stage is two Nimbos and the topology "fixture", which runs in two workers that have reported figures and errors.
type stage struct {
	site
	*server          // the one under test
	ctx              context.Context
	leader, follower *server
	supervisor       *drive.Supervisor
	workers          []drive.Worker
	id               string
	own              string // a name that only this row uses
}

func TestEveryCall(t *testing.T) {
	s, leader := newSite(t, impatient, everySecond, settings{"topology.worker.timeout.secs": 600, "blacklist.scheduler.tolerance.count": never})
	shared := stage{leader: leader, follower: s.join(), supervisor: s.slots(leader, "node", 40)}
	shared.id = leader.Submit("fixture", `{"topology.workers": 2, "topology.users": ["alice"], "topology.min.replication.count": 2}`)
	shared.workers = s.running(shared.id, 2, shared.supervisor)
	shared.supervisor.WriteBeats(shared.id, 100, figures)
	shared.supervisor.WriteError(shared.workers[0], "count", "older")
	shared.supervisor.WriteError(shared.workers[0], "count", "newer")
	drive.Must(t, leader.SetLogConfig(t.Context(), shared.id, logLevel("ROOT", "WARN")))
	drive.Must(t, leader.SetWorkerProfiler(t.Context(), shared.id, shared.profile(shared.workers[0], wire.ProfileAction_JSTACK_DUMP)))
	s.await("the used ports to be known", func() bool { return s.summaryOf(leader, "node").NumUsedWorkers == 2 })

	drive.Equal(t, "the methods that have a row", keysOf(calls), keysOf(wire.NewNimbusProcessor(nil).ProcessorMap()))
	for _, method := range keysOf(calls) {
		t.Run(method, func(t *testing.T) {
			row := calls[method]
			if row.role != answers {
				t.Parallel()
			}
			row.run(shared.enter(t, s, method, row.role, leader, method))
			if row.role == serves {
				row.run(shared.enter(t, s, method, row.role, shared.follower, method+"-follower"))
			}
		})
	}
}

// enter returns the stage for one run of a row, with connections of its own.
func (x stage) enter(t *testing.T, s *site, method string, role role, on *server, own string) (*testing.T, *stage) {
	dial := func(n *server) *rpc.Conn {
		conn := must(rpc.Dial(t.Context(), n.Addr, rpc.Options{Timeout: drive.Patience}))(t)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	both := &tee{t: t, method: method, role: role, main: dial(on), follower: dial(x.follower), leader: x.leader.Addr}
	t.Cleanup(func() { drive.Equal(t, "the row makes its call", both.called, true) })
	x.site, x.ctx, x.own = site{Cluster: s.Cluster, t: t}, t.Context(), own
	x.server = &server{Client: drive.Dial(t, on.Addr), process: on.process}
	x.NimbusClient = wire.NewNimbusClient(both)
	return t, &x
}

// tee sends each call of one method to the follower as well, and checks that it plays its role.
type tee struct {
	t              *testing.T
	method, leader string
	role           role
	main, follower *rpc.Conn
	called         bool
}

func (c *tee) Call(ctx context.Context, method string, args, result thrift.TStruct) (thrift.ResponseMeta, error) {
	c.called = c.called || method == c.method
	if method != c.method || c.role == serves {
		return c.main.Call(ctx, method, args, result)
	}
	other := reflect.New(reflect.TypeOf(result).Elem()).Interface().(thrift.TStruct)
	_, otherErr := c.follower.Call(ctx, method, args, other)
	meta, err := c.main.Call(ctx, method, args, result)
	if c.role == refuses {
		drive.Throws[undeclared](c.t, otherErr, "not the leader", c.leader)
	} else {
		drive.Equal(c.t, "the follower's error", fmt.Sprint(otherErr), fmt.Sprint(err))
		drive.Equal(c.t, "the follower's answer", timeless(reflect.ValueOf(other)), timeless(reflect.ValueOf(result)))
	}
	return meta, err
}

// timeless prints a reply without the fields that follow the clock. It sees through the pointers that key Thrift's maps.
func timeless(v reflect.Value) string {
	var parts []string
	switch v.Kind() {
	case reflect.Pointer:
		return timeless(v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if !strings.HasSuffix(field.Name, "UptimeSecs") && field.Name != "TimeSecs" {
				parts = append(parts, field.Name+":"+timeless(value))
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			parts = append(parts, timeless(key)+":"+timeless(value))
		}
		slices.Sort(parts)
	case reflect.Slice:
		for _, element := range v.Seq2() {
			parts = append(parts, timeless(element))
		}
	default:
		return fmt.Sprint(v)
	}
	return "{" + strings.Join(parts, " ") + "}"
}

// figures is what the fixture's executors report: tasks 1 and 2 are ackers, 3 to 6 are "count" and 7 is "words".
func figures(e assignment.Executor) *wire.ExecutorStats {
	if e.Start == 7 {
		return &wire.ExecutorStats{
			Emitted: windows("default", int64(100)), Transferred: windows("default", int64(100)), Rate: 20,
			Specific: &wire.ExecutorSpecificStats{Spout: &wire.SpoutStats{
				Acked: windows("default", int64(90)), Failed: windows("default", int64(10)), CompleteMsAvg: windows("default", 8.0),
			}},
		}
	}
	// The two executors of "count" execute 30 and 50 tuples, in 300 and 500 ms each.
	input, executed := &wire.GlobalStreamId{ComponentId: "words", StreamId: "default"}, int64(10*e.Start)
	return &wire.ExecutorStats{Rate: 20, Specific: &wire.ExecutorSpecificStats{Bolt: &wire.BoltStats{
		Acked: windows(input, executed), Executed: windows(input, executed),
		ExecuteMsAvg: windows(input, float64(10*executed)), ProcessMsAvg: windows(input, 2.0),
	}}}
}

func windows[K comparable, V any](stream K, value V) map[string]map[K]V {
	return map[string]map[K]V{"600": {stream: value}, "10800": {stream: value}, "86400": {stream: value}, ":all-time": {stream: value}}
}

func logLevel(logger, level string) *wire.LogConfig {
	return &wire.LogConfig{NamedLoggerLevel: map[string]*wire.LogLevel{logger: {Action: wire.LogLevelAction_UPDATE, TargetLogLevel: &level}}}
}

func (x *stage) profile(w drive.Worker, action wire.ProfileAction) *wire.ProfileRequest {
	return &wire.ProfileRequest{NodeInfo: &wire.NodeInfo{Node: x.supervisor.Host, Port: []int64{int64(w.Port)}}, Action: action, TimeStamp: new(int64(7))}
}

func (x *stage) checkSummary(got *wire.TopologySummary) {
	drive.Equal(x.t, "summary", []any{got.ID, got.Name, got.Status, got.GetSchedStatus()}, []any{x.id, "fixture", "ACTIVE", ""})
	drive.Equal(x.t, "workers, executors, tasks and replicas",
		[]int32{got.NumWorkers, got.NumExecutors, got.NumTasks, got.GetReplicationCount()}, []int32{2, 5, 7, 2})
}

func (x *stage) checkInfo(got *wire.TopologyInfo, errors ...string) {
	var layout, reported []string
	for _, e := range got.Executors {
		layout = append(layout, fmt.Sprintf("%s %d-%d", e.ComponentID, e.ExecutorInfo.TaskStart, e.ExecutorInfo.TaskEnd))
		drive.Equal(x.t, "host, uptime and statistics", []any{e.Host, e.UptimeSecs, e.Stats != nil}, []any{x.supervisor.Host, int32(100), true})
	}
	for _, e := range got.Errors["count"] {
		reported = append(reported, e.Error)
	}
	drive.Equal(x.t, "id", got.ID, x.id)
	drive.Equal(x.t, "executors", layout, []string{"__acker 1-1", "__acker 2-2", "count 3-4", "count 5-6", "words 7-7"})
	drive.Equal(x.t, "errors", reported, errors)
}

// keepsAlive checks that of two silent workers, the one that send speaks for stays, and the other is moved.
func (x *stage) keepsAlive(send func(*wire.SupervisorWorkerHeartbeat) error) {
	id := x.Submit(x.own, fmt.Sprintf(`{"topology.workers": 2, "topology.worker.timeout.secs": %d}`, workerTimeout))
	workers := x.running(id, 2, x.supervisor)
	x.supervisor.Lose(workers[0].Slot)
	// The other is lost later, so it would be the second to time out.
	reports := x.supervisor.Reports.Load()
	x.await("more heartbeats", func() bool { return x.supervisor.Reports.Load() > reports+1 })
	x.supervisor.Lose(workers[1].Slot)
	x.await("the silent worker to be moved", func() bool {
		drive.Must(x.t, send(workers[0].Heartbeat()))
		return x.slotOf(workers[1]) != workers[1].Slot
	})
	drive.Equal(x.t, "the slot of the worker that was heard", x.slotOf(workers[0]), workers[0].Slot)
}
