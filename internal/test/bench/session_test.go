package bench

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A session is one server's turn. It has the parts that this server needs.
type session struct {
	*run
	t      *testing.T
	server string
	names  int

	zooKeeper *testbed.Ensemble
	s3        *testbed.S3
	bucket    string // for directS3
	nimbus    *nimbus
	idle      *idleHandler
	java      *driver
}

// A nimbus is Storm's or Nimbo, in a cluster of its own.
type nimbus struct {
	process
	addr, dir string
	settings  map[string]any // for its clients
	zk        coord.Client
	cluster   *drive.Cluster // nil for Storm
}

type process interface {
	Launch()
	Kill()
	Running() bool
	Pid() int
}

func (r *run) newSession(t *testing.T, server string) *session {
	s := &session{run: r, t: t, server: server}
	if server == nimbo || server == directS3 {
		s.s3 = testbed.NewMinIO(t)
		r.versions["MinIO"] = strings.TrimPrefix(firstLine(t, s.s3.Program(), "--version"), "minio version ")
	}
	switch server {
	case directS3:
		s.bucket = s.s3.NewBucket(t)
	case idle:
		s.idle = startIdle(t, r.big.data)
		s.java = r.startDriver(t, s.idle.settings())
	default:
		s.zooKeeper = testbed.ProductionZooKeeper(t)
		r.versions["ZooKeeper"] = s.zooKeeper.Version()
		s.nimbus = s.newNimbus()
		s.lead(s.nimbus)
		s.java = r.startDriver(t, s.nimbus.settings)
	}
	return s
}

// name returns a new name for a blob or a topology.
func (s *session) name() string {
	s.names++
	return fmt.Sprintf("bench%d", s.names)
}

func (s *session) manyNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = s.name()
	}
	return names
}

// newNimbus prepares an empty cluster and its Nimbus, without starting it.
func (s *session) newNimbus(overrides ...map[string]any) *nimbus {
	if s.server == nimbo {
		s.versions["Nimbo"] = strings.TrimPrefix(firstLine(s.t, testbed.Binary(s.t), "version"), "nimbo ")
		c := drive.NewClusterOn(s.t, s.zooKeeper, s.s3)
		if *nimboFlag == "" { // the rows remove killed topologies' jars from the bucket; an older Nimbo would refuse the key
			c.Settings["nimbo.releases.keep"] = 0
		}
		n := c.Nimbo(overrides...)
		return &nimbus{process: n, addr: n.Addr, dir: n.Dir, settings: n.Settings, zk: c.ZK, cluster: c}
	}
	d := s.install.ProductionNimbus(s.t, testbed.Settings(s.t, s.zooKeeper, nil))
	zk := coord.Connect(coord.Config{
		Location:       coord.Location{Servers: s.zooKeeper.Addrs(), Root: fmt.Sprint(d.Settings["storm.zookeeper.root"])},
		SessionTimeout: 20 * time.Second, Patience: drive.Patience, Log: slog.New(slog.DiscardHandler),
	})
	s.t.Cleanup(func() { _ = zk.Close() })
	return &nimbus{process: d, addr: d.Addr, dir: d.Dir, settings: d.Settings, zk: zk}
}

// lead launches a Nimbus, and returns how long it took to lead.
func (s *session) lead(n *nimbus) time.Duration {
	began := time.Now()
	n.Launch()
	for !s.leads(n.addr) {
		if !n.Running() || time.Since(began) > 2*drive.Patience {
			s.t.Fatalf("%s did not come to lead", s.server)
		}
		time.Sleep(max(time.Millisecond, time.Since(began)/200)) // precise to 0.5%, without taking a core
	}
	return time.Since(began)
}

// leads reports whether a Nimbus names a leader, has its store, and takes a call that only a leader may.
func (s *session) leads(addr string) bool {
	ctx := s.t.Context()
	conn, err := rpc.Dial(ctx, addr, rpc.Options{Timeout: drive.Patience})
	if err != nil {
		return false
	}
	defer conn.Close()
	c := wire.NewNimbusClient(conn)
	if leader, err := c.GetLeader(ctx); err != nil || !leader.IsLeader {
		return false
	}
	_, err = c.ListBlobs(ctx, "")
	return err == nil && errors.As(c.KillTopology(ctx, "none"), new(*wire.NotAliveException))
}

// start times first starts, each in a new cluster.
func (s *session) start() []float64 {
	s.nimbus.Kill()
	return repeat(0, func() float64 {
		n := s.newNimbus()
		defer n.Kill()
		return inMillis(s.lead(n))
	})
}

func (s *session) idleMemory() []float64 {
	time.Sleep(time.Duration(scaled(3000)) * time.Millisecond)
	return s.memory()
}

func (s *session) memory() []float64 {
	return []float64{procKiB(s.t, fmt.Sprintf("/proc/%d/status", s.nimbus.Pid()), "VmRSS") / 1024}
}

func readFile(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	drive.Must(t, err)
	return data
}
