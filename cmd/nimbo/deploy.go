package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/launcher"
	"github.com/nimbo-project/nimbo/internal/hint"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func deployCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy JAR CLASS [ARG...]",
		Short: "Run a topology's main class, and replace the running topology with what it submits",
		Long: `Run CLASS from JAR, as "nimbo jar" does. A topology that it submits replaces the running one of its name.

The new version starts inactive on spare slots. Once its workers are steady, the old one drains and the new one takes
over. If the new one fails before its probation is over, the old one carries on and the command fails.

The flags below work after CLASS too. All other arguments, and everything after --, go to CLASS.`,
		Example: "  nimbo deploy target/wordcount.jar org.example.WordCount production --probation 120",
	}
	opts := deployFlags(cmd)
	return g.launching(cmd, func(job launcher.Job, given []string) error {
		java, err := launcher.New(cmd.Context(), job)
		if err != nil {
			return err
		}
		if hasShortWait(given, job.Class) {
			cmd.PrintErrf("Taking -w as --wait. If it is meant for %s, put it after --.\n", printable(job.Class))
		}
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			deploys, err := c.Deploy(ctx, *opts, java.Run, stepPrinter(cmd))
			for _, d := range deploys {
				printAftermath(cmd, d, ctx.Err() != nil)
			}
			switch {
			case len(deploys) > 0:
			case ctx.Err() != nil:
				cmd.PrintErrln("No deploy was seen to begin. One that has just begun goes on by itself, and 'nimbo list' shows it.")
			case err == nil:
				cmd.PrintErrln("No running topology was replaced.")
			}
			return err
		})
	})
}

// hasShortWait reports whether a -w stands among the arguments of the class, for which it often means workers.
func hasShortWait(given []string, class string) bool {
	if end := slices.Index(given, "--"); end >= 0 {
		given = given[:end]
	}
	start := slices.Index(given, class)
	return start >= 0 && slices.ContainsFunc(given[start:], func(arg string) bool { return arg == "-w" || strings.HasPrefix(arg, "-w=") })
}

// deployFlags adds the flags that set a deploy's times.
func deployFlags(cmd *cobra.Command) *client.DeployOptions {
	opts := new(client.DeployOptions)
	cmd.Flags().FuncP("wait", "w", "let the old version drain for `SECS` (default, and at least, 2)", func(text string) (err error) {
		opts.Wait, err = seconds(text, 2)
		return err
	})
	cmd.Flags().Func("probation", "keep the old version for `SECS` after the switch (default 65)", func(text string) error {
		probation, err := seconds(text, 0)
		opts.Probation = &probation
		return err
	})
	return opts
}

func stepPrinter(cmd *cobra.Command) func(client.Deploy, client.DeployStep) {
	return func(d client.Deploy, step client.DeployStep) {
		cmd.PrintErrf("%s %s: %s: %s\n", step.Time.Local().Format(time.TimeOnly), printable(d.Name), printable(step.Phase), printable(step.Text))
	}
}

// printAftermath says what the steps and the error do not, about a deploy that is no longer being followed.
func printAftermath(cmd *cobra.Command, d client.Deploy, interrupted bool) {
	name, describe := printable(d.Name), hint.Command("describe", d.Name)
	if d.LastError != "" {
		cmd.PrintErrf("The last error of %s:\n", printable(d.New))
		printIndented(cmd.ErrOrStderr(), d.LastError)
	} else if d.Reason != "" {
		cmd.PrintErrf("%s has reported no error. A worker that fails while it starts says why only in its own log.\n", printable(d.New))
	}
	switch {
	case !d.UnderWay():
	case interrupted:
		cmd.PrintErrf("The deploy of %s goes on by itself. `%s` shows it, and `%s` turns it back.\n", name, describe, hint.Command("rollback", d.Name))
	default:
		cmd.PrintErrf("The end of the deploy of %s was not seen. `%s` shows what is running.\n", name, describe)
	}
}
