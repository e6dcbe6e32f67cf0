package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus"
)

func recoverCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Bring blobs and topologies back from the bucket",
		Long: "Bring blobs and topologies back after ZooKeeper has been lost or restored from a snapshot. It is safe to run again.\n" +
			"Exit with status 1 if a blob is lost or a topology had to be set aside.",
	}
	inactive := cmd.Flags().Bool("inactive", false, "bring topologies back with their spouts stopped")
	takeOver := takeOverFlag(cmd)
	dryRun := dryRunFlag(cmd)
	asJSON := jsonFlag(cmd)
	return g.storeCommand(cmd, func(ctx context.Context, s opened, _ []string) error {
		r, err := nimbus.Recover(ctx, s.Store, s.zk, nimbus.RecoverOptions{Inactive: *inactive, TakeOver: *takeOver, DryRun: *dryRun})
		if err != nil {
			return err
		}
		if r.Needed || len(r.Topologies) == 0 {
			printRecoveredBlobs(cmd, r.Recovered, *dryRun)
		}
		outcomes := map[string]int{}
		rows := [][]any{{"TOPOLOGY", "ID", "OUTCOME", "DETAIL"}}
		for _, t := range r.Topologies {
			outcomes[string(t.Outcome)]++
			rows = append(rows, []any{t.Name, t.ID, t.Outcome, cmp.Or(t.Status, t.Reason)})
		}
		if r.Needed || len(r.Topologies) > 0 {
			cmd.PrintErrf("%s %s; %d killed, %d set aside.\n", tense(*dryRun, "Restored", "restore"),
				count(outcomes["restored"], "topology"), outcomes["killed"], outcomes["set aside"])
		}
		if !*asJSON && len(r.Topologies) > 0 {
			err = printTable(cmd.OutOrStdout(), rows)
		}
		err = errors.Join(err, printDamages(cmd, r, r.Lost, *asJSON))
		if n := outcomes["set aside"]; n > 0 {
			err = errors.Join(err, fmt.Errorf("%s cannot be recovered; mend the cause and run this again, or submit anew", count(n, "topology")))
		}
		return err
	})
}

func recoverBlobsCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Rebuild ZooKeeper's blob state from the bucket",
		Long: "Rebuild the blob state after ZooKeeper has been lost or restored from a snapshot. It is safe to run again.\n" +
			"It names the topologies that it leaves out, which nimbo recover brings back.",
	}
	takeOver := takeOverFlag(cmd)
	dryRun := dryRunFlag(cmd)
	asJSON := jsonFlag(cmd)
	return g.storeCommand(cmd, func(ctx context.Context, s opened, _ []string) error {
		r, err := s.Recover(ctx, blobstore.RecoverOptions{TakeOver: *takeOver, DryRun: *dryRun})
		if err != nil {
			return err
		}
		printRecoveredBlobs(cmd, r, *dryRun)
		r.Lost = append([]blobstore.Damage{}, r.Lost...) // a list in JSON, even when empty

		rest, err := nimbus.Recover(ctx, s.Store, s.zk, nimbus.RecoverOptions{TakeOver: *takeOver, DryRun: true})
		if err != nil {
			cmd.PrintErrln("Cannot tell which topologies are left out:", err)
		}
		for _, t := range rest.Topologies {
			if t.Outcome == "restored" {
				cmd.PrintErrf("Topology %s is left out; run `nimbo recover` to bring it back.\n", printable(t.ID))
			} else {
				cmd.PrintErrf("Topology %s is left as it is, and `nimbo recover` would have it %s: %s.\n", printable(t.ID), t.Outcome, printable(t.Reason))
			}
		}
		return printDamages(cmd, struct {
			blobstore.Recovered
			LeftOut any `json:"left_out"`
		}{r, rest.Topologies}, r.Lost, *asJSON)
	})
}

func takeOverFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("take-over", false, "take the store from the other ensemble or root that owns it")
}

func printRecoveredBlobs(cmd *cobra.Command, r blobstore.Recovered, dryRun bool) {
	if r.Needed {
		cmd.PrintErrf("%s %s as generation %d.\n", tense(dryRun, "Recovered", "recover"), count(r.Blobs, "blob"), r.Generation)
	} else {
		cmd.PrintErrln("Nothing to recover: the bucket and ZooKeeper are a pair.")
	}
}
