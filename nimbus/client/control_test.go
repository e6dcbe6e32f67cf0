package client

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

func (n *node) Activate(context.Context, string) error                          { return nil }
func (n *node) Rebalance(context.Context, string, *wire.RebalanceOptions) error { return nil }

func (n *node) SetLogConfig(_ context.Context, id string, _ *wire.LogConfig) error {
	if id != "a-1" {
		return errors.New("unknown id")
	}
	return nil
}

func TestActivateIsRepeatedOnANewLeaderButRebalanceIsNot(t *testing.T) {
	cluster := newCluster(t)
	first, second, third := cluster.start(), cluster.start(), cluster.start()
	c := cluster.dial(first, second, third)
	cluster.on("activate", 1, cluster.failOver(second))
	check(t, c.Activate(t.Context(), "a"))
	cluster.on("rebalance", 1, cluster.failOver(third))
	wantError(t, c.Rebalance(t.Context(), "a", DefaultWait, RebalanceOptions{}), ErrUnconfirmed, "")
	if activates, rebalances := cluster.count("activate"), cluster.count("rebalance"); activates != 2 || rebalances != 1 {
		t.Errorf("sent activate %d times and rebalance %d", activates, rebalances)
	}
}

func TestControlOfStorm1(t *testing.T) {
	cluster := newCluster(t)
	cluster.version = "1.0.6"
	c, ctx := cluster.dial(cluster.start("getLeader", "getTopologySummaryByName")), t.Context()
	check(t, c.SetLogLevels(ctx, "a", map[string]LogLevel{"ROOT": {Level: "info"}}))
	wantError(t, c.SetLogLevels(ctx, "none", nil), ErrNotAlive, "")
	check(t, c.Rebalance(ctx, "a", 0, RebalanceOptions{Workers: 2}))
	wantError(t, c.Rebalance(ctx, "a", 0, RebalanceOptions{Conf: map[string]any{"k": 1}}), nil, "Storm 1.0.6 cannot change")
	wantError(t, c.UploadCredentials(ctx, "a", "alice", map[string]string{"k": "v"}), nil, "Storm 1.0.6 cannot check")
}

func TestBadControlRequestsAreRefused(t *testing.T) {
	cluster := newCluster(t)
	c, ctx := cluster.dial(cluster.start()), t.Context()
	for text, opts := range map[string]RebalanceOptions{
		"workers, -1,":         {Workers: -1},
		`executors of "b", 0,`: {Executors: map[string]int{"b": 0}},
		"the conf":             {Conf: map[string]any{"k": math.NaN()}},
	} {
		wantError(t, c.Rebalance(ctx, "a", 0, opts), nil, text)
	}
	wantError(t, c.Rebalance(ctx, "a", -time.Second, RebalanceOptions{}), nil, "the wait -1s")
	wantError(t, c.SetLogLevels(ctx, "a", map[string]LogLevel{"x": {Timeout: time.Second}}), nil, `the level ""`)
	wantError(t, c.SetLogLevels(ctx, "a", map[string]LogLevel{"x": {"INFO", -time.Second}}), nil, "the timeout -1s")
}
