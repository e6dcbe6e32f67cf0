package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

func waitCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "wait NAME", "Wait until a topology is healthy, or gone")
	cmd.Long = `Wait until the topology is healthy and no deploy of it is under way, or until no topology has the name.

Waiting for health fails at once if the topology is not running, or has been killed.`
	cmd.Example = "  nimbo wait words --timeout 5m\n  nimbo kill words && nimbo wait words --for gone"
	goal, wait := "healthy", (*client.Client).WaitHealthy
	cmd.Flags().Func("for", "wait until it is `healthy|gone` (default healthy)", func(text string) error {
		switch text {
		case "healthy":
			wait = (*client.Client).WaitHealthy
		case "gone":
			wait = (*client.Client).WaitGone
		default:
			return errors.New("expected healthy or gone")
		}
		goal = text
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc("for", cobra.FixedCompletions([]string{"healthy", "gone"}, cobra.ShellCompDirectiveNoFileComp))
	timeout := never
	cmd.Flags().Func("timeout", "fail after the `DURATION`, such as 90s or 5m (default: never)", func(text string) (err error) {
		timeout, err = duration(text)
		return err
	})

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, last := args[0], ""
		deadline := time.Now().Add(timeout)
		ctx, cancel := context.WithDeadline(cmd.Context(), deadline)
		defer cancel()
		err := g.withClient(ctx, func(ctx context.Context, c *client.Client) error {
			return wait(c, ctx, name, func(now client.Condition) {
				if text := printable(standing(now)); text != last {
					last = text
					cmd.PrintErrf("%s %s: %s\n", time.Now().Format(time.TimeOnly), printable(name), text)
				}
			})
		})
		switch {
		case err == nil && goal == "gone":
			cmd.PrintErrf("%s %s: gone\n", time.Now().Format(time.TimeOnly), printable(name))
		case err == nil, time.Now().Before(deadline):
		case last == "":
			return fmt.Errorf("no verdict on %q within %v: %w", name, timeout, err)
		default:
			return fmt.Errorf("%q is not %s after %v; the last verdict was %s", name, goal, timeout, last)
		}
		return err
	}
	return cmd
}

// standing is a verdict, and what else may keep a wait from ending.
func standing(c client.Condition) string {
	if c.Deploy.UnderWay() {
		return fmt.Sprintf("%s (a deploy is under way: %s)", verdict(c.Health), c.Deploy.Phase)
	}
	return verdict(c.Health)
}

// duration reads a positive time. A bare number is seconds, as for the other commands' flags.
func duration(text string) (time.Duration, error) {
	if d, err := seconds(text, 1); err == nil {
		return d, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, errors.New("expected a positive time, such as 90s or 5m")
	}
	return d, nil
}
