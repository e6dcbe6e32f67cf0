package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func checkCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Compare ZooKeeper's records with the bucket",
		Long: "Check that every blob has its record and its content in the bucket, and name the topologies that are missing or\n" +
			"lack blobs. Exit with status 1 if damage remains, or a live topology lacks blobs.",
	}
	content := cmd.Flags().Bool("content", false, "also read every blob and compare its SHA-256")
	sample := cmd.Flags().Float64("sample", 0, "also read a random `PERCENT` of the blobs")
	repair := cmd.Flags().Bool("repair", false, "put right what can be; lost content is taken from this machine's local copies")
	dryRun, asJSON := dryRunFlag(cmd), jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("content", "sample")
	return g.storeCommand(cmd, func(ctx context.Context, s opened, _ []string) error {
		if *content {
			*sample = 100
		} else if !(*sample >= 0 && *sample <= 100) { // also refuses NaN
			return usageError(cmd, fmt.Errorf("--sample %v is not from 0 to 100", *sample))
		}
		result, err := s.Check(ctx, blobstore.CheckOptions{Sample: *sample / 100, Repair: *repair && !*dryRun, Copies: s.settings.BlobsDir})
		if err != nil {
			return err
		}
		cmd.PrintErrf("Checked %s of %s, and read %d.\n", count(result.Blobs, "blob"), size(result.Bytes), result.Read)
		status, err := nimbus.ReadStatus(ctx, s.Store, s.zk)
		if err != nil {
			return errors.Join(printDamages(cmd, result, result.Damages, *asJSON), err)
		}
		return errors.Join(printDamages(cmd, struct {
			blobstore.Checked
			Topologies any `json:"topologies"`
		}{result, status.Topologies}, result.Damages, *asJSON), printFindings(cmd.ErrOrStderr(), status))
	})
}

// printDamages prints the result as JSON, or else its damages. It fails if any remain.
func printDamages(cmd *cobra.Command, result any, damages []blobstore.Damage, asJSON bool) (err error) {
	rows, remain := [][]any{{"KEY", "REPAIRED", "PROBLEM"}}, 0
	for _, d := range damages {
		rows = append(rows, []any{d.Key, yesNo(d.Repaired), d.Problem})
		if !d.Repaired {
			remain++
		}
	}
	if asJSON {
		err = printJSON(cmd.OutOrStdout(), result)
	} else if len(damages) > 0 {
		err = printTable(cmd.OutOrStdout(), rows)
	}
	if remain > 0 {
		err = errors.Join(err, fmt.Errorf("the store is damaged in %s", count(remain, "place")))
	}
	return err
}

func gcCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Remove expired content and abandoned uploads now",
		Long:  "Remove what was replaced or deleted more than nimbo.store.retention.secs ago. The leader does this by itself too.",
	}
	dryRun, asJSON := dryRunFlag(cmd), jsonFlag(cmd)
	return g.storeCommand(cmd, func(ctx context.Context, s opened, _ []string) error {
		c, err := s.Collect(ctx, *dryRun)
		if err != nil && c == (blobstore.Collected{}) {
			return err
		}
		if *asJSON {
			return errors.Join(err, printJSON(cmd.OutOrStdout(), c))
		}
		cmd.PrintErrf("%s %s of %s, %s and %s.\n",
			tense(*dryRun, "Removed", "remove"), count(c.Objects, "object"), size(c.Bytes),
			count(c.Records, "record"), count(c.Uploads, "abandoned upload"))
		return err
	})
}

func usageCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "usage", Short: "Show what the bucket's bytes are kept for", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			u, err := c.Usage(ctx)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd.OutOrStdout(), u)
			}
			return printTable(cmd.OutOrStdout(), [][]any{
				{"KIND", "SIZE", "WHAT"},
				{"live", size(u.Live), "blobs, and running topologies"},
				{"restorable", size(u.Restorable), "replaced or deleted, and kept for nimbo.store.retention.secs"},
				{"releases", size(u.Releases), "kept only for a rollback"},
				{"inbox", size(u.Inbox), "uploaded jars that no topology has"},
				{"records", size(u.Records), "the store's record of each change"},
				{"total", size(u.Total), "shared content counts once"},
			})
		})
	}
	return cmd
}
