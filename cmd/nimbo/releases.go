package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/internal/hint"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func releasesCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "releases NAME", "List the versions of a topology that a rollback can go back to")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			releases, err := c.Releases(ctx, args[0])
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(cmd.OutOrStdout(), append([]client.Release{}, releases...))
			case len(releases) == 0:
				cmd.PrintErrf("No releases of %s; `nimbo list` lists the topologies.\n", printable(args[0]))
				return nil
			}
			rows := [][]any{{"RELEASE", "ID", "VERSION", "OWNER", "SUBMITTED", "ENDED", "JAR", "STATE"}}
			for _, r := range releases {
				rows = append(rows, []any{
					r.Number, r.ID, cmp.Or(r.Version, "-"), cmp.Or(r.Owner, "-"), moment(r.Submitted), moment(r.Ended), size(r.JarSize), releaseState(r),
				})
			}
			return printTable(cmd.OutOrStdout(), rows)
		})
	}
	return cmd
}

func releaseState(r client.Release) string {
	switch {
	case r.Running:
		return "running"
	case r.Problem != "":
		return "unusable: " + r.Problem
	case !r.Expires.IsZero():
		return "kept until " + moment(r.Expires)
	}
	return "kept"
}

func rollbackCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "rollback NAME", "Go back to an earlier release of a topology")
	cmd.Long = `Deploy one of the topology's releases again, or start it if the topology has been killed. This needs no jar and no Java.

During a deploy, and without --to, turn that deploy back.`
	cmd.Example = "  nimbo rollback words --to 3"
	release := 0
	cmd.Flags().Func("to", "go back to the `RELEASE` with this number (default: the latest that has ended)", func(text string) (err error) {
		release, err = wholeNumber(text, 1)
		return err
	})
	opts := deployFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			name := args[0]
			begun, err := c.Rollback(ctx, name, release, *opts)
			switch {
			case err != nil:
				return err
			case begun.Deploy == nil:
				cmd.PrintErrf("Started release %d of %s as %s\n", begun.Release, printable(name), printable(begun.ID))
				return nil
			case begun.Release == 0:
				return followTurnBack(ctx, cmd, c, begun)
			}
			cmd.PrintErrf("Going back to release %d of %s\n", begun.Release, printable(name))
			last, err := c.FollowDeploy(ctx, *begun.Deploy, stepPrinter(cmd))
			printAftermath(cmd, last, ctx.Err() != nil)
			return err
		})
	}
	return cmd
}

// followTurnBack follows a deploy that is meant to fail, and then checks that the old version has the name.
func followTurnBack(ctx context.Context, cmd *cobra.Command, c *client.Client, begun client.Rollback) error {
	name, id := begun.Deploy.Name, printable(begun.ID)
	cmd.PrintErrf("Turning back the deploy of %s\n", printable(name))
	printStep, earlier := stepPrinter(cmd), len(begun.Deploy.Steps)-1
	_, err := c.FollowDeploy(ctx, *begun.Deploy, func(d client.Deploy, step client.DeployStep) {
		if earlier > 0 {
			earlier--
			return
		}
		printStep(d, step)
	})
	if err != nil && !errors.Is(err, client.ErrDeployFailed) {
		cmd.PrintErrf("The rollback has begun, but its end was not seen. `%s` shows what is running.\n", hint.Command("describe", name))
		return err
	}
	now, err := c.Health(ctx, name)
	switch {
	case err != nil:
		return err
	case now.ID != begun.ID || now.Status == "KILLED":
		return fmt.Errorf("roll back %q: %s was to carry on, but the name has %s, which is %s", name, id, now.ID, now.Status)
	}
	cmd.PrintErrf("Topology %s carries on as %s\n", printable(name), id)
	return nil
}
