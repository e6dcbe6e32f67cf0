// Package leader does the work of the leading Nimbus: it accepts topologies, schedules them, watches their workers, keeps
// their manifests up to date and cleans up after them.
//
// The pure packages lifecycle and schedule make the decisions. This package gives them their input, and makes the writes
// that they return.
package leader

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
	blobsync "github.com/nimbo-project/nimbo/sync"
	"github.com/nimbo-project/nimbo/upload"
)

// ErrNotLeader refuses what only the leader may do. Clients recognise it by its words.
var ErrNotLeader = errors.New("this Nimbus is not the leader")

// Parts is what a leader works with.
type Parts struct {
	Settings    *conf.Settings
	ZK          coord.Client
	State       *state.State
	Store       *blobstore.Store
	Mirror      *blobsync.Mirror
	Transfers   *upload.Transfers
	Definitions *stored.Definitions
	Manifests   *stored.Manifests
	Policy      *auth.Policy
	Pools       *Pools
	Log         *slog.Logger
	Metrics     *metrics.Nimbus
	// ToSupervisor is how assignments are pushed.
	ToSupervisor rpc.Options
	IssueTokens  bool
	// RenewTicket renews the Kerberos ticket among a topology's credentials if that is due. It may be nil.
	RenewTicket func(credential string) (string, error)
}

// Guard returns what knows which blobs topologies need.
func (p Parts) Guard() stored.Guard {
	return stored.Guard{State: p.State, Store: p.Store, Definitions: p.Definitions, Manifests: p.Manifests}
}

// Versions returns what lists a name's releases.
func (p Parts) Versions() stored.Versions {
	return stored.Versions{Guard: p.Guard(), Options: p.Settings.Options.Releases}
}

// Term is one unbroken spell of leadership. No other Nimbus can write topology state during it, so it reads that state
// once and then keeps it in memory. A write whose outcome is unknown ends the Term, and the next one reads it all again.
type Term struct {
	Topologies  *Table
	Submissions *Submissions
	Changes     *Changes
	Deploys     *Deploys
	Rollbacks   *Rollbacks
	Tuning      *Tuning
	Credentials *Credentials
	Liveness    *Liveness
	Health      *Health
	Delivery    *Delivery
	Follower    *Follower
	Scheduler   *Scheduler

	parts     Parts
	fence     *fence
	manifests *manifests
	cleaner   *cleaner
}

// Begin starts the Term of the Nimbus that owns the latch node. It ends with ctx at the latest.
func Begin(ctx context.Context, parts Parts, latch string) (*Term, error) {
	f, err := newFence(ctx, parts, latch)
	if err != nil {
		return nil, err
	}
	t := wireUp(parts, f)
	if err := t.load(); err != nil {
		f.stop(err)
		return nil, err
	}
	return t, nil
}

func wireUp(p Parts, f *fence) *Term {
	supervisors := &supervisors{state: p.State, interval: p.Settings.MonitorInterval}
	delivery := newDelivery(f, supervisors, p.ToSupervisor, p.Metrics)
	table := newTable(delivery, supervisors)
	liveness := newLiveness(p.Settings.Storm, p.State, table)
	cleaner := newCleaner(p, f, table)
	manifests := &manifests{
		fence: f, table: table, store: p.Store, mirror: p.Mirror, definitions: p.Definitions, stored: p.Manifests, policy: p.Policy,
		behind: loop.NewSignal(), ended: cleaner.soon,
	}
	credentials := &Credentials{
		fence: f, table: table, state: p.State, storm: p.Settings.Storm, issueTokens: p.IssueTokens, due: loop.NewSignal(),
	}
	follower := &Follower{
		fence: f, table: table, store: p.Store, definitions: p.Definitions, defined: []loop.Signal{credentials.due, manifests.behind},
		interval: p.Settings.MonitorInterval, again: loop.NewSignal(),
	}
	changes := &Changes{
		fence: f, table: table, state: p.State, store: p.Store, storm: p.Settings.Storm,
		delivery: delivery, manifests: manifests, follower: follower,
	}
	health := &Health{fence: f, table: table, state: p.State, liveness: liveness, judged: loop.NewSignal()}
	health.anyWorkers = topology.ResourceAware(p.Settings.Storm)
	scheduler := newScheduler(p, f, table, changes)
	deploys := &Deploys{
		fence: f, table: table, changes: changes, health: health, scheduler: scheduler,
		rollouts: map[string]*rollout{}, tickets: map[string]time.Time{},
	}
	submissions := &Submissions{parts: p, fence: f, table: table, credentials: credentials, deploys: deploys}
	return &Term{
		Topologies: table, Changes: changes, Credentials: credentials, Liveness: liveness, Delivery: delivery, Follower: follower,
		Health: health, Scheduler: scheduler, Deploys: deploys,
		Tuning:      &Tuning{fence: f, table: table, state: p.State},
		Submissions: submissions,
		Rollbacks:   &Rollbacks{parts: p, fence: f, table: table, submissions: submissions, deploys: deploys, cleanUp: cleaner.soon},
		parts:       p, fence: f, manifests: manifests, cleaner: cleaner,
	}
}

// load reads what earlier leaders have left.
func (t *Term) load() error {
	ctx, p := t.fence.ctx, t.parts
	if err := p.State.Prepare(ctx, p.Settings); err != nil {
		return err
	}
	if err := t.Topologies.supervisors.read(ctx, nil); err != nil {
		return err
	}
	if err := t.Scheduler.loadDrains(); err != nil {
		return err
	}
	topologies, err := p.State.Topologies(ctx, nil)
	if err != nil {
		return err
	}
	return t.Changes.takeOver(topologies)
}

// Run does the leader's background work until the Term ends. It returns the cause, unless that was Begin's context.
func (t *Term) Run() error {
	f, p := t.fence, t.parts
	settings := p.Settings
	outside := outsideChanges{fence: f, table: t.Topologies, state: p.State, changes: t.Changes, interval: settings.MonitorInterval}
	upkeep := upkeep{parts: p, fence: f, table: t.Topologies}

	t.Deploys.resume()
	f.loop("scheduling", t.Scheduler.step)
	f.loop("watching supervisors", func(ctx context.Context) error { return t.Topologies.supervisors.watch(ctx, t.Topologies.changed) })
	f.loop("following topologies' blobs", t.Follower.step)
	f.loop("following topologies' nodes", outside.step)
	f.loop("judging topologies' health", t.Health.step)
	f.loop("publishing topologies' health", t.Health.publish)
	f.loop("saving manifests", t.manifests.step)
	f.loop("cleaning up after topologies", t.cleaner.step)
	f.every("watching the pairing", time.Second, func(context.Context) error { return f.checkPaired() })
	f.every("watching workers", livenessInterval, t.Liveness.judgeAll)
	f.every("looking for workers' restarts", healthInterval, t.Health.examine)
	f.every("reading workers' beats", min(settings.MonitorInterval, beatInterval), t.Liveness.readBeats)
	f.every("collecting", min(max(settings.Store.Retention/4, time.Second), maxCollectInterval), upkeep.collect)
	f.every("expiring topology history", cmp.Or(seconds(settings.Storm, "logviewer.cleanup.interval.secs"), time.Hour), upkeep.expireHistory)
	f.every("sweeping the jar inbox", settings.InboxSweepInterval, upkeep.sweepInbox)
	if p.IssueTokens {
		f.loop("renewing worker tokens", t.Credentials.renewTokens)
	}
	if p.RenewTicket != nil {
		f.every("renewing topologies' Kerberos tickets", t.Credentials.interval(), func(ctx context.Context) error {
			return t.Credentials.renewTickets(ctx, p.RenewTicket)
		})
	}
	return f.wait()
}

func seconds(settings conf.Map, key string) time.Duration {
	secs, _ := settings.Int(key)
	return time.Duration(secs) * time.Second
}

// pause waits for a signal, or at most the interval.
func pause(ctx context.Context, signal <-chan struct{}, interval time.Duration) {
	select {
	case <-signal:
	case <-time.After(interval):
	case <-ctx.Done():
	}
}
