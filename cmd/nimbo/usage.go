package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

// group returns a command that only holds others. Unlike a bare cobra one, it fails on an unknown subcommand.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
			}
			return usageError(cmd, fmt.Errorf("unknown command %q", args[0]))
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}

// one accepts exactly one argument, which the help calls name.
func one(name string) cobra.PositionalArgs {
	return cobra.MatchAll(some(name), func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 {
			return usageError(cmd, fmt.Errorf("unexpected argument %q after %s", args[1], name))
		}
		return nil
	})
}

// some accepts one or more arguments, which the help calls name.
func some(name string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageError(cmd, fmt.Errorf("missing %s", name))
		}
		return nil
	}
}

// wholeNumber reads a decimal number that is at least least and fits Storm's 32 bits.
func wholeNumber(text string, least int) (int, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || int(n) < least {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, math.MaxInt32)
	}
	return int(n), nil
}

// seconds is wholeNumber for a time.
func seconds(text string, least int) (time.Duration, error) {
	n, err := wholeNumber(text, least)
	return time.Duration(n) * time.Second, err
}

// complete offers the names that list finds in the cluster, for as many arguments as the command takes.
func (g *globals) complete(list func(*client.Client, context.Context) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		if cmd.ValidateArgs(append(slices.Clone(args), prefix)) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		err := g.withClient(ctx, func(ctx context.Context, c *client.Client) (err error) {
			names, err = list(c, ctx)
			return err
		})
		if err != nil {
			return nil, cobra.ShellCompDirectiveError | cobra.ShellCompDirectiveNoFileComp
		}
		return slices.DeleteFunc(names, func(name string) bool {
			// Cobra's protocol cannot carry a tab or a line break.
			return !strings.HasPrefix(name, prefix) || slices.Contains(args, name) || printable(name) != name
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

// firstOnly limits a completion to the first argument.
func firstOnly(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, prefix)
	}
}
