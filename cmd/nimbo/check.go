package main

import (
	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus"
)

// withCheck gives the nimbus command a flag that checks in place of serving.
func withCheck(g *globals, cmd *cobra.Command) *cobra.Command {
	check := cmd.Flags().Bool("check", false, "serve nothing: try the settings, the bucket and ZooKeeper, and report")
	serve := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *check {
			return nimbus.Check(cmd.Context(), g.source(), cmd.OutOrStdout())
		}
		return serve(cmd, args)
	}
	return cmd
}
