package drive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// FirstPort is the port of a simulated supervisor's first slot. Nothing listens on it.
const FirstPort = 6700

// SupervisorConfig describes a simulated supervisor. Only ID and Seeds are needed.
type SupervisorConfig struct {
	ID    string
	Seeds []string // host:port of each Nimbus
	Host  string   // a loopback address; by default one of its own, since Nimbus blacklists by host
	Slots int      // of each node; 4 by default
	Zones int      // NUMA zones, each of which is a further node

	Heartbeat time.Duration // 1 s by default, as in Storm. It registers again after every fifth.
	Poll      time.Duration // 10 s by default, as in Storm; negative for never
	Deaf      bool          // refuses pushes
	Transport rpc.Transport // on which it takes pushes

	Storm1   bool // uses only ZooKeeper
	WideTime bool // writes a beat's time_secs as an i64
	Zstd     bool // writes zstd instead of gzip
}

// Worker is a simulated worker process.
type Worker struct {
	assignment.Slot
	Topology  string
	Executors []assignment.Executor
	Launch    int // differs whenever a real worker would have been restarted

	resources assignment.Resources
	lost      bool
	started   time.Time
}

// Supervisor acts towards Nimbus as one of Storm's does, but its workers are only entries in a map. It costs four
// goroutines and a listening socket. Like a real one, it meets a failure by trying again next time.
type Supervisor struct {
	SupervisorConfig
	// Pushes, Polls and Reports count the pushes taken, and the polls and heartbeats that a Nimbus has answered.
	Pushes, Polls, Reports atomic.Int64

	t        testing.TB
	zk       coord.Client
	nodes    []string
	started  time.Time
	port     *int32
	crashed  atomic.Bool
	stop     func() // ends the supervisor
	stopWork func() // ends its workers

	mu       sync.Mutex
	workers  map[assignment.Slot]Worker
	launches int
	crashes  func(Worker) bool
}

var supervisorHosts atomic.Uint32

// StartSupervisor registers a supervisor and runs it until the test ends. Any number can share zk.
func StartSupervisor(t testing.TB, zk coord.Client, c SupervisorConfig) *Supervisor {
	t.Helper()
	n := supervisorHosts.Add(1)
	c.Host, c.Slots = cmp.Or(c.Host, fmt.Sprintf("127.1.%d.%d", n/250, n%250+1)), cmp.Or(c.Slots, 4)
	c.Heartbeat, c.Poll = cmp.Or(c.Heartbeat, time.Second), cmp.Or(c.Poll, 10*time.Second)
	s := &Supervisor{SupervisorConfig: c, t: t, zk: zk, nodes: []string{c.ID}, started: time.Now()}
	for zone := range c.Zones {
		s.nodes = append(s.nodes, fmt.Sprintf("%s-numa-%d", c.ID, zone))
	}
	hangUp := func() {}
	if !c.Storm1 {
		hangUp = s.listen()
	}
	Must(t, coord.MakeDirs(t.Context(), zk, "/supervisors"))
	Must(t, s.register(t.Context()))

	stopRegistering, stopPolling := s.repeat(5*c.Heartbeat, s.register), func() {}
	if c.Storm1 {
		stopPolling, s.stopWork = s.repeat(c.Heartbeat, s.readAssignments), s.repeat(c.Heartbeat, s.beat)
	} else if s.stopWork = s.repeat(c.Heartbeat, s.report); c.Poll > 0 {
		stopPolling = s.repeat(c.Poll, s.poll)
	}
	s.stop = sync.OnceFunc(func() { hangUp(); stopRegistering(); stopPolling() })
	t.Cleanup(func() { s.stop(); s.stopWork() })
	return s
}

// repeat runs step at each interval. All supervisors stop together when the test ends, so that thousands need not
// be stopped one by one while the rest keep the machine busy.
func (s *Supervisor) repeat(interval time.Duration, step func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for loop.Sleep(ctx, interval) {
			_ = step(ctx)
		}
	})
	return func() { cancel(); running.Wait() }
}

// Crash ends the supervisor and its registration. Its workers carry on, and report to Nimbus themselves.
func (s *Supervisor) Crash() {
	s.t.Helper()
	s.stop()
	s.crashed.Store(true)
	for _, node := range s.nodes {
		Must(s.t, coord.DeleteTree(s.t.Context(), s.zk, "/supervisors/"+node))
	}
}

// Vanish is the loss of the machine: a Crash that takes the workers too.
func (s *Supervisor) Vanish() {
	s.t.Helper()
	s.stopWork()
	s.Crash()
}

// Workers returns a topology's workers in the order of their slots, or with "" those of all. Lost ones are among them.
func (s *Supervisor) Workers(topology string) []Worker {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.SortedFunc(maps.Values(s.workers), func(a, b Worker) int { return a.Compare(b.Slot) })
	return slices.DeleteFunc(all, func(w Worker) bool { return topology != "" && w.Topology != topology })
}

// Lose silences the worker in a slot, until the slot is given something else to run.
func (s *Supervisor) Lose(slot assignment.Slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w, ok := s.workers[slot]; ok {
		w.lost = true
		s.workers[slot] = w
	}
}

// CrashLoop makes the workers that it selects crash from now on, and be started again: each is reported for one second in
// four. The function is asked at every report, and nil ends the crashes.
func (s *Supervisor) CrashLoop(selects func(Worker) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.crashes = selects
}

func (s *Supervisor) living() []Worker {
	s.mu.Lock()
	crashes := s.crashes
	s.mu.Unlock()
	return slices.DeleteFunc(s.Workers(""), func(w Worker) bool {
		return w.lost || crashes != nil && time.Since(w.started)%(4*time.Second) > time.Second && crashes(w)
	})
}

// adopt replaces the supervisor's whole view. It needs the lock.
func (s *Supervisor) adopt(view map[string]*assignment.Assignment) {
	next := map[assignment.Slot]Worker{}
	for id, a := range view {
		for slot, executors := range a.Workers() {
			if !slices.Contains(s.nodes, slot.Node) {
				continue
			}
			w := s.workers[slot]
			if w.Topology != id || !slices.Equal(w.Executors, executors) || !w.resources.Equal(a.Resources[slot]) {
				s.launches++
				w = Worker{Slot: slot, Topology: id, Executors: executors, Launch: s.launches, resources: a.Resources[slot], started: time.Now()}
			}
			next[slot] = w
		}
	}
	s.workers = next
}

func (s *Supervisor) register(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx) // a write that was abandoned could land after a Crash
	workers := s.Workers("")
	for i, node := range s.nodes {
		info := &wire.SupervisorInfo{
			TimeSecs: time.Now().Unix(), Hostname: s.Host, AssignmentID: &node, ServerPort: s.port, UsedPorts: []int64{},
			UptimeSecs: new(int64(time.Since(s.started).Seconds())), Version: new(wire.StormVersion),
			ResourcesMap: map[string]float64{"memory.mb": 4096, "cpu.pcore.percent": 400},
		}
		if s.Storm1 {
			info.Version = new("1.2.4")
			info.ResourcesMap = map[string]float64{"supervisor.memory.capacity.mb": 4096, "supervisor.cpu.capacity": 400}
		}
		for slot := range s.Slots {
			info.Meta = append(info.Meta, int64(FirstPort+i*s.Slots+slot))
		}
		for _, w := range workers {
			if w.Node == node {
				info.UsedPorts = append(info.UsedPorts, int64(w.Port))
			}
		}
		plain, err := wire.Encode(info)
		if err != nil {
			return err
		}
		if err := s.write(ctx, "/supervisors/"+node, plain, true); err != nil {
			return err
		}
	}
	return nil
}

var zstdWriter = sync.OnceValue(func() *zstd.Encoder {
	w, _ := zstd.NewWriter(nil) // only an option can be at fault
	return w
})

func (s *Supervisor) compress(plain []byte) []byte {
	if s.Zstd {
		return zstdWriter().EncodeAll(plain, nil)
	}
	return wire.Compress(plain)
}

// write sets a node, or creates it under a parent that exists.
func (s *Supervisor) write(ctx context.Context, path string, plain []byte, ephemeral bool) error {
	data := s.compress(plain)
	if err := s.zk.Multi(ctx, coord.Set(path, data, coord.AnyVersion)); !errors.Is(err, coord.ErrNoNode) {
		return err
	}
	create := coord.Create(path, data)
	if ephemeral {
		create = create.Ephemeral()
	}
	return s.zk.Multi(ctx, create)
}

// pushHandler serves the one call that Nimbus makes.
type pushHandler struct {
	wire.Supervisor
	s *Supervisor
}

func (h pushHandler) SendSupervisorAssignments(_ context.Context, view *wire.SupervisorAssignments) error {
	if h.s.Deaf {
		return errors.New("this supervisor takes no pushes")
	}
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	h.s.adopt(view.StormAssignment)
	h.s.Pushes.Add(1)
	return nil
}

func (s *Supervisor) listen() (hangUp func()) {
	s.t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(s.Host, "0"))
	Must(s.t, err)
	s.port = new(int32(listener.Addr().(*net.TCPAddr).Port))
	server := &rpc.Server{Processor: wire.NewSupervisorProcessor(pushHandler{s: s}), Log: slog.New(slog.DiscardHandler)}
	go func() { _ = server.ServeWith(listener, s.Transport) }()
	return func() { _ = server.Shutdown(context.Background()) }
}

// withLeader asks the seeds who leads, and calls that one. As in Storm, no connection is kept.
func (s *Supervisor) withLeader(ctx context.Context, call func(*wire.NimbusClient) error) (failures error) {
	for _, seed := range s.Seeds {
		var leader string
		err := once(ctx, seed, func(c *wire.NimbusClient) error {
			summary, err := c.GetLeader(ctx)
			if err != nil {
				return err
			}
			if leader = net.JoinHostPort(summary.Host, strconv.Itoa(int(summary.Port))); leader == seed {
				return call(c)
			}
			return nil
		})
		if leader == seed {
			return err
		} else if leader != "" {
			return once(ctx, leader, call)
		}
		failures = errors.Join(failures, err)
	}
	return cmp.Or(failures, errors.New("no seeds"))
}

func once(ctx context.Context, addr string, call func(*wire.NimbusClient) error) error {
	conn, err := rpc.Dial(ctx, addr, rpc.Options{Timeout: Patience})
	if err != nil {
		return err
	}
	defer conn.Close()
	return call(wire.NewNimbusClient(conn))
}

func (s *Supervisor) poll(ctx context.Context) error {
	return s.withLeader(ctx, func(c *wire.NimbusClient) error {
		pushes, view := s.Pushes.Load(), map[string]*assignment.Assignment{}
		for _, node := range s.nodes {
			reply, err := c.GetSupervisorAssignments(ctx, node)
			if err != nil {
				return err
			}
			maps.Copy(view, reply.StormAssignment)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.Pushes.Load() == pushes { // Storm lacks this check, but tests should not see its race
			s.adopt(view)
		}
		s.Polls.Add(1)
		return nil
	})
}

// Heartbeat returns what is sent to Nimbus for the worker.
func (w Worker) Heartbeat() *wire.SupervisorWorkerHeartbeat {
	beat := &wire.SupervisorWorkerHeartbeat{StormID: w.Topology, TimeSecs: new(int32(time.Now().Unix()))}
	for _, e := range append([]assignment.Executor{{Start: -1, End: -1}}, w.Executors...) { // the first is its private one
		beat.Executors = append(beat.Executors, executorInfo(e))
	}
	return beat
}

func executorInfo(e assignment.Executor) *wire.ExecutorInfo {
	return &wire.ExecutorInfo{TaskStart: int32(e.Start), TaskEnd: int32(e.End)}
}

func (s *Supervisor) report(ctx context.Context) (err error) {
	all := &wire.SupervisorWorkerHeartbeats{SupervisorID: s.ID}
	for _, w := range s.living() {
		all.WorkerHeartbeats = append(all.WorkerHeartbeats, w.Heartbeat())
	}
	if s.crashed.Load() {
		for _, beat := range all.WorkerHeartbeats {
			err = errors.Join(err, s.withLeader(ctx, func(c *wire.NimbusClient) error { return c.SendSupervisorWorkerHeartbeat(ctx, beat) }))
		}
	} else {
		err = s.withLeader(ctx, func(c *wire.NimbusClient) error { return c.SendSupervisorWorkerHeartbeats(ctx, all) })
	}
	if err == nil {
		s.Reports.Add(1)
	}
	return err
}

func (s *Supervisor) readAssignments(ctx context.Context) error {
	nodes, err := coord.ReadDir(ctx, s.zk, "/assignments")
	if err != nil {
		return err
	}
	view := map[string]*assignment.Assignment{}
	for id, node := range nodes {
		view[id] = new(assignment.Assignment)
		if err := wire.Unmarshal(node.Data, view[id]); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopt(view)
	return nil
}

func (s *Supervisor) beat(ctx context.Context) (failures error) {
	idle := &wire.ExecutorStats{Specific: &wire.ExecutorSpecificStats{Bolt: &wire.BoltStats{}}, Rate: 20}
	for _, w := range s.living() {
		uptime := int32(time.Since(w.started).Seconds()) + 1
		failures = errors.Join(failures, s.writeBeat(ctx, w, uptime, func(assignment.Executor) *wire.ExecutorStats { return idle }))
	}
	return failures
}

// WriteBeats has each of a topology's workers write its executors' statistics to ZooKeeper.
func (s *Supervisor) WriteBeats(topology string, uptimeSecs int32, stats func(assignment.Executor) *wire.ExecutorStats) {
	s.t.Helper()
	for _, w := range s.Workers(topology) {
		Must(s.t, s.writeBeat(s.t.Context(), w, uptimeSecs, stats))
	}
}

func (s *Supervisor) writeBeat(ctx context.Context, w Worker, uptimeSecs int32, stats func(assignment.Executor) *wire.ExecutorStats) error {
	beat := &wire.ClusterWorkerHeartbeat{StormID: w.Topology, UptimeSecs: uptimeSecs, ExecutorStats: map[*wire.ExecutorInfo]*wire.ExecutorStats{}}
	for _, e := range w.Executors {
		beat.ExecutorStats[executorInfo(e)] = stats(e)
	}
	if !s.WideTime {
		beat.TimeSecs = new(int32(time.Now().Unix()))
	}
	plain, err := wire.Encode(beat)
	if err == nil && s.WideTime { // the wide field takes the place of the byte that ends the struct
		var wide []byte
		wide, err = wire.Encode(&wire.WideHeartbeatTime{TimeSecs: time.Now().Unix()})
		plain = append(plain[:len(plain)-1], wide...)
	}
	if err != nil {
		return err
	}
	return s.write(ctx, fmt.Sprintf("/workerbeats/%s/%s-%d", w.Topology, w.Node, w.Port), plain, false)
}

// WriteError has a worker report a component's error. The component's id must not have * or ~, which Java escapes otherwise.
func (s *Supervisor) WriteError(w Worker, component, message string) {
	s.t.Helper()
	ctx, dir := s.t.Context(), "/errors/"+w.Topology+"/"+url.QueryEscape(component)
	plain, err := wire.Encode(&wire.ErrorInfo{Error: message, ErrorTimeSecs: int32(time.Now().Unix()), Host: &s.Host, Port: new(int32(w.Port))})
	Must(s.t, err)
	create := coord.Create(dir+"/e", s.compress(plain)).Sequential()
	if !s.Storm1 {
		create = create.Ephemeral()
	}
	Must(s.t, coord.MakeDirs(ctx, s.zk, dir))
	Must(s.t, s.zk.Multi(ctx, create))
	Must(s.t, s.write(ctx, dir+"-last-error", plain, false))
}
