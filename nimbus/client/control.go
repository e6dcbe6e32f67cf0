package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// Activate starts the topology's spouts. It can fail with [ErrNotAlive].
func (c *Client) Activate(ctx context.Context, name string) error {
	return about("activate", name, c.call(ctx, func(nimbus *conn) error { return nimbus.Activate(ctx, name) }))
}

// Deactivate stops the topology's spouts, and leaves its workers running. It can fail with [ErrNotAlive].
func (c *Client) Deactivate(ctx context.Context, name string) error {
	return about("deactivate", name, c.call(ctx, func(nimbus *conn) error { return nimbus.Deactivate(ctx, name) }))
}

// DefaultWait makes [Client.Kill] and [Client.Rebalance] wait for the topology's own message timeout.
const DefaultWait time.Duration = -1

// waitSecs returns nil for DefaultWait.
func waitSecs(wait time.Duration) (*int32, error) {
	if wait == DefaultWait {
		return nil, nil
	}
	return wholeSeconds("wait", wait)
}

func wholeSeconds(what string, d time.Duration) (*int32, error) {
	if d < 0 || d > math.MaxInt32*time.Second {
		return nil, fmt.Errorf("the %s %v is out of range", what, d)
	}
	return new(int32((d + time.Second - 1) / time.Second)), nil
}

// Kill stops the topology's spouts now, and has Nimbus remove it after wait, which is rounded up to whole seconds.
// It returns without waiting. It can fail with [ErrNotAlive] or [ErrUnconfirmed].
func (c *Client) Kill(ctx context.Context, name string, wait time.Duration) error {
	secs, err := waitSecs(wait)
	if err != nil {
		return about("kill", name, err)
	}
	return about("kill", name, c.callOnce(ctx, func(nimbus *conn) error {
		return nimbus.KillTopologyWithOpts(ctx, name, &wire.KillOptions{WaitSecs: secs})
	}))
}

// RebalanceOptions says what a rebalance changes. What it leaves out stays as it is.
type RebalanceOptions struct {
	// Workers is the number of worker processes.
	Workers int
	// Executors is the number of executors, by component id.
	Executors map[string]int
	// Resources holds amounts by component id and resource, such as "topology.component.cpu.pcore.percent".
	// Storm 1.x cannot change them.
	Resources map[string]map[string]float64
	// Conf overrides settings of the topology with values that encoding/json can write. Storm 1.x cannot change them.
	Conf map[string]any
}

func (o RebalanceOptions) toWire(wait time.Duration) (_ *wire.RebalanceOptions, err error) {
	opts := &wire.RebalanceOptions{}
	if opts.WaitSecs, err = waitSecs(wait); err != nil {
		return nil, err
	}
	if o.Workers < 0 || o.Workers > math.MaxInt32 {
		return nil, fmt.Errorf("the number of workers, %d, is out of range", o.Workers)
	} else if o.Workers > 0 {
		opts.NumWorkers = new(int32(o.Workers))
	}
	if len(o.Executors) > 0 {
		opts.NumExecutors = map[string]int32{}
	}
	for component, n := range o.Executors {
		if n < 1 || n > math.MaxInt32 {
			return nil, fmt.Errorf("the number of executors of %q, %d, is out of range", component, n)
		}
		opts.NumExecutors[component] = int32(n)
	}
	if len(o.Resources) > 0 {
		opts.TopologyResourcesOverrides = o.Resources
	}
	if len(o.Conf) > 0 {
		text, err := json.Marshal(o.Conf)
		if err != nil {
			return nil, fmt.Errorf("the conf: %w", err)
		}
		opts.TopologyConfOverrides = new(string(text))
	}
	return opts, nil
}

// Rebalance stops the topology's spouts now. After wait, which is rounded up to whole seconds, Nimbus applies opts,
// assigns the executors afresh and restores the topology's status. It returns without waiting. It can fail with
// [ErrNotAlive] or [ErrUnconfirmed].
func (c *Client) Rebalance(ctx context.Context, name string, wait time.Duration, opts RebalanceOptions) error {
	request, err := opts.toWire(wait)
	if err == nil && len(opts.Resources)+len(opts.Conf) > 0 {
		err = c.needStorm2(ctx, "change a topology's resources or conf")
	}
	if err == nil {
		err = c.callOnce(ctx, func(nimbus *conn) error { return nimbus.Rebalance(ctx, name, request) })
	}
	return about("rebalance", name, err)
}

// LogLevel overrides the level of one logger. The zero value removes the override.
type LogLevel struct {
	// Level is ALL, TRACE, DEBUG, INFO, WARN, ERROR, FATAL or OFF, in any case.
	Level string
	// Timeout ends the override, and is rounded up to whole seconds. Zero is never.
	Timeout time.Duration
}

var levelNames = []string{"ALL", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL", "OFF"}

func (l LogLevel) toWire() (*wire.LogLevel, error) {
	if l == (LogLevel{}) {
		return &wire.LogLevel{Action: wire.LogLevelAction_REMOVE}, nil
	}
	level := strings.ToUpper(l.Level)
	if !slices.Contains(levelNames, level) {
		return nil, fmt.Errorf("the level %q is not one of %s", l.Level, strings.Join(levelNames, ", "))
	}
	secs, err := wholeSeconds("timeout", l.Timeout)
	return &wire.LogLevel{Action: wire.LogLevelAction_UPDATE, TargetLogLevel: &level, ResetLogLevelTimeoutSecs: secs}, err
}

// SetLogLevels changes the named loggers in the topology's workers, and leaves the others. The root logger is "ROOT".
// It can fail with [ErrNotAlive].
func (c *Client) SetLogLevels(ctx context.Context, name string, levels map[string]LogLevel) (err error) {
	const action = "set the log levels of"
	config := &wire.LogConfig{NamedLoggerLevel: map[string]*wire.LogLevel{}}
	for logger, level := range levels {
		if logger == "" {
			return about(action, name, errors.New("a logger's name is empty; the root logger is ROOT"))
		}
		if config.NamedLoggerLevel[logger], err = level.toWire(); err != nil {
			return about(action, name, about("logger", logger, err))
		}
	}
	return about(action, name, c.call(ctx, func(nimbus *conn) error {
		id, err := nimbus.topologyID(ctx, name)
		if err != nil {
			return err
		}
		return nimbus.SetLogConfig(ctx, id, config)
	}))
}

// UploadCredentials gives the topology's workers new credentials. Nimbo and Storm 2 keep those of other names; Storm
// 1.x drops them. It can fail with [ErrNotAlive].
//
// It fails with [ErrDenied] unless the topology belongs to owner, a check that Storm 1.x cannot make. An empty owner
// stands for the caller, and for an anonymous caller turns the check off.
func (c *Client) UploadCredentials(ctx context.Context, name, owner string, credentials map[string]string) (err error) {
	request := &wire.Credentials{Creds: credentials}
	if owner != "" {
		request.TopoOwner = &owner
		err = c.needStorm2(ctx, "check a topology's owner")
	}
	if err == nil {
		err = c.call(ctx, func(nimbus *conn) error { return nimbus.UploadNewCredentials(ctx, name, request) })
	}
	return about("upload credentials to", name, err)
}
