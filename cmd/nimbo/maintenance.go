package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus"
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

func historyCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "history KEY", "List a blob's revisions within the retention time")
	asJSON := jsonFlag(cmd)
	return g.storeCommand(cmd, func(ctx context.Context, s opened, args []string) error {
		if err := blobstore.CheckKey(args[0]); err != nil {
			return err
		}
		history, err := s.History(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), history)
		}
		rows := [][]any{{"REVISION", "TIME", "SIZE", "VERSION", "SHA-256"}}
		for _, r := range history {
			row := []any{r.Revision, r.Time.Format(time.RFC3339), size(r.Size), r.Version, fmt.Sprintf("%.12s", r.SHA256)}
			if r.Deleted {
				row = append(row[:2], "deleted", "-", "-")
			}
			rows = append(rows, row)
		}
		return printTable(cmd.OutOrStdout(), rows)
	})
}

func restoreCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "restore KEY", "Undo a blob's latest overwrite or delete")
	text := cmd.Flags().String("revision", "", "restore `REVISION`, as history lists it")
	dryRun := dryRunFlag(cmd)
	return g.storeCommand(cmd, func(ctx context.Context, s opened, args []string) error {
		var revision blobstore.Revision
		err := blobstore.CheckKey(args[0])
		if err == nil && *text != "" {
			revision, err = blobstore.ParseRevision(*text)
		}
		if err != nil {
			return err
		}
		old, err := s.Restore(ctx, args[0], revision, *dryRun)
		if err == nil {
			cmd.PrintErrf("%s %s to revision %s, of %s.\n",
				tense(*dryRun, "Restored", "restore"), printable(old.Key), old.Revision, old.Time.Format(time.RFC3339))
		}
		return err
	})
}
