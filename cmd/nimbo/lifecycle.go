package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

func activateCommand(g *globals) *cobra.Command {
	return g.switching(topologyCommand(g, "activate NAME", "Start a topology's spouts"), "Activated", (*client.Client).Activate)
}

func deactivateCommand(g *globals) *cobra.Command {
	return g.switching(topologyCommand(g, "deactivate NAME", "Stop a topology's spouts"), "Deactivated", (*client.Client).Deactivate)
}

// switching makes cmd apply change to the topology that it names.
func (g *globals) switching(cmd *cobra.Command, done string, change func(*client.Client, context.Context, string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			err := change(c, ctx, args[0])
			if err == nil {
				cmd.PrintErrln(done, "topology:", printable(args[0]))
			}
			return err
		})
	}
	return cmd
}

// waitFlag adds --wait, the time from stopping the spouts to the event.
func waitFlag(cmd *cobra.Command, event string) *time.Duration {
	wait := client.DefaultWait
	cmd.Flags().FuncP("wait", "w", "wait `SECS` before "+event+" (default: the topology's message timeout)", func(text string) (err error) {
		wait, err = seconds(text, 0)
		return err
	})
	return &wait
}

func killCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "kill NAME...",
		Short:             "Kill topologies",
		Long:              "Stop each topology's spouts now, and have Nimbus remove the topology after a wait.",
		Args:              some("NAME"),
		ValidArgsFunction: g.complete(topologyNames),
	}
	wait := waitFlag(cmd, "removal")
	keepGoing := cmd.Flags().BoolP("ignore-errors", "i", false, "go on to the next topology after a failure")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) (failures error) {
			for _, name := range names {
				err := c.Kill(ctx, name, *wait)
				if err == nil {
					cmd.PrintErrln("Killed topology:", printable(name))
				} else if failures = errors.Join(failures, err); !*keepGoing {
					break
				}
			}
			return failures
		})
	}
	return cmd
}
