// Package devstorm runs a ZooKeeper and a stock Storm supervisor for nimbo dev, and moves a directory's state between
// that ZooKeeper and the file of plain nimbo dev.
package devstorm

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/launcher"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus"
)

// startTimeout is generous because a JVM starts slowly on a loaded machine.
const startTimeout = 2 * time.Minute

// A daemon is a server in Storm's jars.
type daemon struct {
	name, log, class string
	args             []string
}

var (
	zooKeeper = daemon{
		name: "ZooKeeper", log: "zookeeper",
		// Unlike ZooKeeperServerMain, it also deletes old snapshots. With no peers it runs alone.
		class: "org.apache.storm.shade.org.apache.zookeeper.server.quorum.QuorumPeerMain", args: []string{"./conf/zoo.cfg"},
	}
	supervisor = daemon{name: "the supervisor", log: "supervisor", class: "org.apache.storm.daemon.supervisor.Supervisor"}
)

type cluster struct {
	dir   Dir
	storm launcher.Daemons
	ports ports
	group *group
	// fail stops the cluster, and gives Run its error.
	fail context.CancelCauseFunc
}

// Run runs ZooKeeper, a Nimbus and a supervisor until ctx ends or one of them fails, and leaves no process behind. plain
// has the settings of plain nimbo dev. options.Ready is called once the supervisor has joined.
func Run(ctx context.Context, dir Dir, plain conf.Map, options nimbus.Options) error {
	storm, err := launcher.FindDaemons(ctx)
	if err != nil {
		return err
	}
	for _, path := range []string{dir.conf(), dir.Logs()} {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
	}
	file, err := coord.OpenEmbedded(dir.StateFile())
	if err != nil {
		return err
	}
	defer file.Close()

	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	c := &cluster{dir: dir, storm: storm, fail: fail}
	defer c.ports.release()
	if c.group, err = newGroup(ctx, dir.lockFile()); err != nil {
		return err
	}
	defer c.group.kill()

	err = c.serve(running, file, plain, options)
	if ctx.Err() == nil && running.Err() != nil {
		return context.Cause(running)
	}
	return err
}

func (c *cluster) serve(ctx context.Context, file coord.Client, plain conf.Map, options nimbus.Options) error {
	settings, err := c.configure(plain)
	if err != nil {
		return err
	}
	options.Log.Info("starting ZooKeeper and a supervisor", "logs", c.dir.Logs())
	if err := c.start(ctx, zooKeeper, func() bool { return zooKeeperServes(c.ports.zooKeeper) }); err != nil {
		return err
	}
	config, err := coord.ConfigOf(settings, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	zk := coord.Connect(config)
	defer zk.Close()
	if err := moveToZooKeeper(ctx, c.dir, settings, file, zk, options.Log); err != nil {
		return err
	}

	joined := func() bool {
		ids, _ := coord.List(ctx, zk, wire.SupervisorsDir)
		return len(ids) > 0 && accepts(c.ports.supervisor)
	}
	// The supervisor starts only once the port is this Nimbus's, or it might take another's orders.
	ready := options.Ready
	options.Ready = func(address net.Addr) {
		if err := c.start(ctx, supervisor, joined); err != nil {
			c.fail(err)
			return
		}
		ready(address)
	}
	return nimbus.Run(ctx, settings, options)
}

// configure chooses the ports, writes the daemons' settings and returns the Nimbus's.
func (c *cluster) configure(plain conf.Map) (*conf.Settings, error) {
	if err := c.ports.choose(c.dir); err != nil {
		return nil, err
	}
	// The last supervisor's records name process ids that may be anybody's by now, and a new one would kill those.
	if err := os.RemoveAll(c.dir.supervisorData()); err != nil {
		return nil, err
	}
	settings := clusterSettings(plain, &c.ports)
	if err := writeConf(c.dir, settings, &c.ports); err != nil {
		return nil, err
	}
	return conf.FromMap(settings)
}

// start runs a daemon and waits until it is ready. The cluster fails if the daemon ends.
func (c *cluster) start(ctx context.Context, d daemon, ready func() bool) error {
	log := c.dir.log(d.log)
	cmd := c.storm.Command(c.dir.conf(), daemonOptions(c.dir), d.class, d.args...)
	cmd.Dir = filepath.Dir(c.dir.conf())
	err := c.group.start(cmd, log, func(state *os.ProcessState) {
		c.fail(fmt.Errorf("%s has ended (%v); its log is %s", d.name, state, log))
	})
	if err != nil {
		return fmt.Errorf("start %s: %w", d.name, err)
	}
	if !poll(ctx, startTimeout, ready) {
		return cmp.Or(ctx.Err(), fmt.Errorf("%s has not started after %v; its log is %s", d.name, startTimeout, log))
	}
	return nil
}
