package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/internal/reset"
)

func resetCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Forget the blobs of a bucket that is lost",
		Long: "Delete Nimbo's nodes in ZooKeeper, so that the next Nimbus starts a new store with no blobs. Topologies' own nodes stay.\n" +
			"It refuses unless the bucket answers and is empty, and every Nimbus has stopped. If it is interrupted, run it again.",
	}
	dryRun, asJSON := dryRunFlag(cmd), jsonFlag(cmd)
	return g.storeCommand(cmd, func(ctx context.Context, s opened, _ []string) error {
		result, err := reset.Run(ctx, s.Store, s.zk, *dryRun)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd.OutOrStdout(), result)
		case !result.Needed:
			cmd.PrintErrln("Nothing to reset: ZooKeeper holds no store.")
		default:
			cmd.PrintErrf("%s the store from ZooKeeper, with the records of %s.\n", tense(*dryRun, "Removed", "remove"), count(result.Blobs, "blob"))
		}
		return nil
	})
}
