// Package nimbus is the Nimbus service: it wires the parts together and answers Storm's Thrift calls.
//
// It exports only what the nimbo command needs. Other programs use [github.com/nimbo-project/nimbo/nimbus/client].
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
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/transport"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	blobsync "github.com/nimbo-project/nimbo/sync"
	"github.com/nimbo-project/nimbo/upload"
)

const (
	// latchSession is ZooKeeper's shortest session at its default tick. A leader that loses so short a session by
	// accident does no harm, since its writes are fenced.
	latchSession = 4 * time.Second
	// firstCheckWait is how long start-up waits for a ZooKeeper session, and then for a verdict on the store, before it
	// carries on without one.
	firstCheckWait = 2 * time.Second
	// On a graceful stop, calls in flight have resignWait before leadership is given up. They and transfers have
	// drainWait in all.
	resignWait = 200 * time.Millisecond
	drainWait  = 20 * time.Second
)

// Options are what Run needs beside the settings.
type Options struct {
	// Log is required.
	Log *slog.Logger
	// StateFile, if set, holds the state in place of ZooKeeper. Only one Nimbus can use it, and no supervisor.
	StateFile string
	// Ready, if set, is called for each port once it accepts calls.
	Ready func(address net.Addr)
	// ReadyHTTP, if set, is called before that with the address of the HTTP server, if there is one.
	ReadyHTTP func(address net.Addr)
}

// Run serves until ctx ends, and then stops gracefully. It fails for what an operator has to put right: a port or
// directory in use, a bucket that refuses us or is not ZooKeeper's pair, or blobs that have yet to be imported. It waits
// out unreachable servers, and Java Nimbuses.
func Run(ctx context.Context, settings *conf.Settings, options Options) error {
	if options.StateFile != "" {
		settings = new(*settings)
		settings.ZooKeeper.Servers = nil // so the scheduler can say why topologies wait
	}
	for {
		err := runOnce(ctx, settings, options)
		if !errors.Is(err, handover.ErrJava) {
			return err
		}
		options.Log.Warn("stopped serving", "reason", err)
	}
}

func runOnce(ctx context.Context, settings *conf.Settings, options Options) error {
	log := options.Log
	toSupervisor, err := transport.ToSupervisor(settings)
	if err != nil {
		return err
	}
	renewTicket, err := transport.TicketRenewer(settings)
	if err != nil {
		return err
	}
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

	s, err := newService(leader.Parts{
		Settings: settings, ZK: zk, Store: store, Mirror: mirror, Transfers: transfers, Log: log,
		State: state.New(zk, log), ToSupervisor: toSupervisor, Pools: leader.NewPools(settings, log),
		Definitions: stored.NewDefinitions(store, mirror.ReadAll), Manifests: stored.NewManifests(mirror.ReadAll),
		IssueTokens: transport.TakesTokens(settings) && settings.ZooKeeperAuth(), RenewTicket: renewTicket,
	}, latchZK)
	if err != nil {
		return err
	}
	defer s.api.AccessLog.Close()
	stopHTTP, err := s.serveHTTP(options.ReadyHTTP)
	if err != nil {
		return err
	}
	defer stopHTTP()
	if err := s.awaitJava(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	listeners, err := s.listen()
	for _, l := range listeners {
		defer l.Close()
	}
	if err != nil {
		return err
	}
	return s.run(ctx, listeners, options.Ready)
}

type listener struct {
	net.Listener
	transport rpc.Transport
}

// advertised returns the address at which others reach the listener.
func (l listener) advertised(host string) string {
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return net.JoinHostPort(host, port)
}

// listen opens the ordinary port, the TLS port or both. The caller closes those that it returns, even with an error.
func (s *service) listen() (listeners []listener, err error) {
	var tokens transport.Tokens
	if s.IssueTokens {
		tokens = auth.KeyFinder(s.State.NimbusKey).Login
	}
	endpoints, err := transport.NimbusEndpoints(s.Settings, tokens)
	for _, e := range endpoints {
		l, err := net.Listen("tcp", net.JoinHostPort(s.Settings.BindAddress, strconv.Itoa(e.Port)))
		if err != nil {
			return listeners, fmt.Errorf("cannot serve on %s %d: %w", e.Setting, e.Port, err)
		}
		listeners = append(listeners, listener{l, e.Transport})
	}
	return listeners, err
}

// connect returns a client for everything and one for the election. Closing the second gives up leadership.
func connect(settings *conf.Settings, options Options) (zk, latchZK coord.Client, err error) {
	if options.StateFile != "" {
		zk, err = coord.OpenEmbedded(options.StateFile)
		return zk, keptOpen{zk}, err
	}
	config, err := coord.ConfigOf(settings, options.Log)
	if err != nil {
		return nil, nil, err
	}
	zk = coord.Connect(config)
	config.SessionTimeout, config.Log = min(config.SessionTimeout, latchSession), slog.New(slog.DiscardHandler)
	return zk, coord.Connect(config), nil
}

type keptOpen struct{ coord.Client }

func (keptOpen) Close() error { return nil }

func (s *service) run(ctx context.Context, listeners []listener, ready func(net.Addr)) error {
	// The background work outlives ctx, because the calls that are drained need it.
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	election, stopElection := context.WithCancel(work)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stopWork()
	defer stopElection()

	failed, checked := make(chan error, 4+len(listeners)), make(chan struct{})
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

	server := &rpc.Server{Processor: s.api.Processor(), Log: s.Log, Metrics: s.Metrics.Limits, MaxFrame: max(s.Settings.MaxFrame, rpc.DefaultMaxFrame)}
	tasks.Go(func() { s.Mirror.Run(work) })
	tasks.Go(func() {
		defer s.latchZK.Close()
		if err := s.confirmHandover(election); err != nil {
			failed <- err
			return
		}
		tasks.Go(func() { s.registry.Run(work) })
		tasks.Go(func() { loop.Every(work, s.Log, "reading the leader's verdicts", verdictsInterval, s.countVerdicts) })
		tasks.Go(func() { failed <- handover.WatchJava(work, s.ZK, s.Log) })
		s.latch.RemoveDead(listeners[0].advertised(s.Settings.Host), s.Metrics.Removals.Inc)
		s.latch.Run(election, s.role.Lead)
	})
	tasks.Go(func() { s.enforceACLs(work, failed) })
	s.setUnready("")
	for _, l := range listeners {
		tasks.Go(func() { failed <- server.ServeWith(l, l.transport) })
		if ready != nil {
			ready(l.Addr())
		}
	}

	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
		s.Log.Info("stopping")
	}
	s.setUnready("it is stopping")
	defer time.AfterFunc(resignWait, stopElection).Stop()
	drain, cancel := context.WithTimeout(work, drainWait)
	defer cancel()
	if err := server.Shutdown(drain); err != nil {
		s.Log.Warn("cut off calls and transfers that were still running", "after", drainWait)
	}
	return err
}

// enforceACLs checks ZooKeeper's ACLs once, as soon as it can be reached.
func (s *service) enforceACLs(ctx context.Context, failed chan<- error) {
	loop.Until(ctx, s.Log, "checking ZooKeeper's ACLs", func(ctx context.Context) error {
		err := s.State.EnforceACLs(ctx, s.Settings, s.Definitions.Fill)
		if errors.Is(err, state.ErrInsecure) {
			failed <- err
			return nil
		}
		return err
	})
}
