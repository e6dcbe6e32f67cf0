// Package nimbus is the Nimbus service: it wires the parts together and answers Storm's Thrift calls.
package nimbus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/cluster"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	blobsync "github.com/nimbo-project/nimbo/sync"
	"github.com/nimbo-project/nimbo/upload"
)

const (
	// latchSession is ZooKeeper's shortest session at its default tick. A leader that loses so short a session by
	// accident does no harm, since its writes are fenced.
	latchSession = 4 * time.Second
	// firstCheckWait is how long start-up waits for a verdict on the store before it carries on without one.
	firstCheckWait = 2 * time.Second
	// On a graceful stop, calls in flight have handoverWait before leadership is given up, and drainWait in all.
	handoverWait = 200 * time.Millisecond
	drainWait    = 20 * time.Second
)

// Options are what Run needs beside the settings.
type Options struct {
	Log *slog.Logger
	// StateFile, if set, holds the state in place of ZooKeeper. Only one Nimbus can use it, and no supervisor.
	StateFile string
	// Ready, if set, is called once calls are accepted.
	Ready func(address net.Addr)
}

// Run serves until ctx ends, and then stops gracefully. It fails for what an operator has to put right: a port or
// directory in use, a bucket that refuses us, or one that is not ZooKeeper's pair. It waits out unreachable servers.
func Run(ctx context.Context, settings *conf.Settings, options Options) error {
	log := options.Log
	listener, err := net.Listen("tcp", net.JoinHostPort(settings.BindAddress, strconv.Itoa(settings.Port)))
	if err != nil {
		return fmt.Errorf("cannot serve on nimbus.thrift.port %d: %w", settings.Port, err)
	}
	defer listener.Close()

	zk, latchZK, err := connect(settings, options)
	if err != nil {
		return err
	}
	defer zk.Close()
	defer latchZK.Close()
	store, err := blobstore.Open(settings, zk, log)
	if err != nil {
		return err
	}
	mirror, err := blobsync.Open(settings, net.JoinHostPort(settings.Host, strconv.Itoa(settings.Port)), store, zk, log)
	if err != nil {
		return err
	}
	defer mirror.Close()
	transfers := upload.New(settings, store, mirror, log)
	defer transfers.Close()

	s := newService(leader.Parts{
		Settings: settings, ZK: zk, Store: store, Mirror: mirror, Transfers: transfers, Log: log,
		State: cluster.NewState(zk, store, mirror, log),
	}, latchZK)
	return s.run(ctx, listener, options.Ready)
}

// connect returns a client for everything and one for the election. Closing the second gives up leadership.
func connect(settings *conf.Settings, options Options) (zk, latchZK coord.Client, err error) {
	if options.StateFile != "" {
		zk, err = coord.OpenEmbedded(options.StateFile)
		return zk, keptOpen{zk}, err
	}
	config := coord.ConfigOf(settings, options.Log)
	zk = coord.Connect(config)
	config.SessionTimeout, config.Log = min(config.SessionTimeout, latchSession), slog.New(slog.DiscardHandler)
	return zk, coord.Connect(config), nil
}

type keptOpen struct{ coord.Client }

func (keptOpen) Close() error { return nil }

func (s *service) run(ctx context.Context, listener net.Listener, ready func(net.Addr)) error {
	// The background work outlives ctx, because the calls that are drained need it.
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	election, stopElection := context.WithCancel(work)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stopWork()
	defer stopElection()

	failed, checked := make(chan error, 2), make(chan struct{})
	tasks.Go(func() {
		if err := s.Store.Pair(work); errors.Is(err, blobstore.ErrMismatch) || errors.Is(err, blobstore.ErrMisconfigured) {
			failed <- err
			return
		}
		close(checked)
		failed <- s.Store.Run(work)
	})
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	case <-checked:
	case <-time.After(firstCheckWait):
	}

	server := &rpc.Server{Processor: wire.NewNimbusProcessor(s), Log: s.Log}
	tasks.Go(func() { s.registry.Run(work) })
	tasks.Go(func() { s.Mirror.Run(work) })
	tasks.Go(func() {
		s.latch.Run(election, s.lead)
		_ = s.latchZK.Close()
	})
	tasks.Go(func() { failed <- server.Serve(listener) })
	if ready != nil {
		ready(listener.Addr())
	}

	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
		s.Log.Info("stopping")
	}
	defer time.AfterFunc(handoverWait, stopElection).Stop()
	drain, cancel := context.WithTimeout(work, drainWait)
	defer cancel()
	if err := server.Shutdown(drain); err != nil {
		s.Log.Warn("cut off calls that were still running", "after", drainWait)
	}
	return err
}
