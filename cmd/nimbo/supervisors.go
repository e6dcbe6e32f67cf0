package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

const drainPoll = 500 * time.Millisecond

func supervisorsCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "supervisors", Short: "List the supervisors and the drained hosts", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			all, err := c.Supervisors(ctx)
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd.OutOrStdout(), all)
			case len(all) == 0:
				cmd.PrintErrln("No supervisors running.")
				return nil
			}
			return printSupervisors(cmd, all)
		})
	}
	return cmd
}

func printSupervisors(cmd *cobra.Command, all []client.Supervisor) error {
	rows := [][]any{{"HOST", "ID", "VERSION", "UPTIME", "SLOTS", "STATE", "TOPOLOGIES"}}
	waiting := [][]any{{"STILL TO LEAVE", "TOPOLOGY", "WAITING BECAUSE"}}
	for _, s := range all {
		uptime, slots := "-", "-"
		if s.Live {
			uptime = (time.Duration(s.UptimeSecs) * time.Second).String()
			slots = fmt.Sprintf("%d/%d", len(s.Workers), s.Slots)
		}
		state := s.State
		if s.State == client.SupervisorDraining {
			state += fmt.Sprintf(" (%s left)", count(len(workersOn(all, s.Host)), "worker"))
		}
		var names []string
		for _, w := range s.Workers {
			names = append(names, w.Topology)
			if w.Waiting != "" {
				waiting = append(waiting, []any{fmt.Sprintf("%s:%d", s.Host, w.Port), w.Topology, w.Waiting})
			}
		}
		slices.Sort(names)
		topologies := strings.Join(slices.Compact(names), ", ")
		rows = append(rows, []any{s.Host, cmp.Or(s.ID, "-"), cmp.Or(s.Version, "-"), uptime, slots, state, cmp.Or(topologies, "-")})
	}
	if err := printTable(cmd.OutOrStdout(), rows); err != nil || len(waiting) == 1 {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout())
	return printTable(cmd.OutOrStdout(), waiting)
}

func workersOn(all []client.Supervisor, host string) (workers []client.SupervisorWorker) {
	for _, s := range all {
		if s.Host == host {
			workers = append(workers, s.Workers...)
		}
	}
	return workers
}

// hostCommand returns a command whose argument is one host. It completes those that are drained, or those that are not.
func hostCommand(g *globals, use, short string, drained bool) *cobra.Command {
	hosts := func(c *client.Client, ctx context.Context) (hosts []string, err error) {
		all, err := c.Supervisors(ctx)
		for _, s := range all {
			if isDrained(s) == drained {
				hosts = append(hosts, s.Host)
			}
		}
		return slices.Compact(hosts), err
	}
	return &cobra.Command{Use: use, Short: short, Args: one("HOST"), ValidArgsFunction: g.complete(hosts)}
}

func isDrained(s client.Supervisor) bool {
	return s.State == client.SupervisorDraining || s.State == client.SupervisorDrained
}

func undrainCommand(g *globals) *cobra.Command {
	cmd := hostCommand(g, "undrain HOST", "Let a drained host take workers again", true)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			err := c.Undrain(ctx, args[0])
			if err == nil {
				cmd.PrintErrf("Host %s can take workers again. None moves back until its topology is rebalanced.\n", printable(args[0]))
			}
			return err
		})
	}
	return cmd
}

func drainCommand(g *globals) *cobra.Command {
	cmd := hostCommand(g, "drain HOST", "Move a host's workers elsewhere, and keep new ones off it", false)
	cmd.Long = `Keep new workers off the host until it is undrained, and have Nimbus move those that it has.

A topology's workers move one at a time, each once the others run steadily. A worker that has nowhere to go stays.`
	cmd.Example = "  nimbo drain node7.example.com --wait --timeout 30m"
	wait := cmd.Flags().Bool("wait", false, "wait until the host has no worker")
	timeout := never
	cmd.Flags().Func("timeout", "with --wait, fail after the `DURATION`, such as 90s or 5m (default: never)", func(text string) (err error) {
		timeout, err = duration(text)
		return err
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("timeout") && !*wait {
			return usageError(cmd, errors.New("--timeout needs --wait"))
		}
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			d := &drain{cmd: cmd, client: c, host: args[0]}
			if err := d.begin(ctx); err != nil || !*wait {
				return err
			}
			return d.await(ctx, timeout)
		})
	}
	return cmd
}

// drain tells the user how a host's workers leave it.
type drain struct {
	cmd    *cobra.Command
	client *client.Client
	host   string
	left   []client.SupervisorWorker // as last seen
	shown  bool
}

func (d *drain) begin(ctx context.Context) error {
	before, err := d.client.Supervisors(ctx)
	if err != nil {
		return err
	}
	if err := d.client.Drain(ctx, d.host); err != nil {
		return err
	}
	d.cmd.PrintErrf("Host %s takes no new workers until it is undrained.\n", printable(d.host))
	d.left = workersOn(before, d.host)
	if err := d.show(ctx); err != nil {
		return err
	}
	stuck := slices.DeleteFunc(slices.Clone(d.left), func(w client.SupervisorWorker) bool { return !w.Stuck })
	if len(stuck) > 0 {
		d.cmd.PrintErrf("%s cannot move as things stand, and will keep running there.\n", count(len(stuck), "worker"))
	}
	return nil
}

// show prints what has changed since the last time.
func (d *drain) show(ctx context.Context) error {
	all, err := d.client.Supervisors(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(all, func(s client.Supervisor) bool { return s.Host == d.host && isDrained(s) }) {
		return fmt.Errorf("host %q has been undrained meanwhile", d.host)
	}
	left := workersOn(all, d.host)
	for _, w := range d.left {
		if !slices.ContainsFunc(left, func(now client.SupervisorWorker) bool { return now.Port == w.Port && now.TopologyID == w.TopologyID }) {
			d.say(w, "has left")
		}
	}
	for _, w := range left {
		switch {
		case slices.Contains(d.left, w) && d.shown:
		case w.Stuck:
			d.say(w, "stays, because "+w.Waiting)
		default:
			d.say(w, "waits, because "+w.Waiting)
		}
	}
	d.left = left
	d.shown = true
	if len(left) == 0 {
		d.cmd.PrintErrf("Host %s is drained: no worker is assigned to it.\n", printable(d.host))
	}
	return nil
}

func (d *drain) say(w client.SupervisorWorker, what string) {
	d.cmd.PrintErrf("  The worker of %s on port %d %s.\n", printable(w.Topology), w.Port, printable(what))
}

func (d *drain) await(ctx context.Context, timeout time.Duration) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	deadline, _ := limited.Deadline()
	for len(d.left) > 0 {
		loop.Sleep(limited, drainPoll)
		switch err := d.show(limited); {
		case err == nil:
		case time.Now().Before(deadline):
			return err
		default:
			return fmt.Errorf("host %q still has %s after %v, and stays drained", d.host, count(len(d.left), "worker"), timeout)
		}
	}
	return nil
}
