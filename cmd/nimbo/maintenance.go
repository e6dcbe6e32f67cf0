package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// maintenancePatience is how long a command waits for ZooKeeper.
const maintenancePatience = 5 * time.Second

// opened is a store that a command has opened itself, with no Nimbus in between.
type opened struct {
	*blobstore.Store
	settings *conf.Settings
	zk       coord.Client
}

// storeCommand completes cmd as one that runs on the store of the cluster in storm.yaml, or of a stopped `nimbo dev`.
func (g *globals) storeCommand(cmd *cobra.Command, run func(ctx context.Context, s opened, args []string) error) *cobra.Command {
	devDir := cmd.Flags().String("dev-dir", "", "work on the data in `DIR` of a nimbo dev that is not running")
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var s opened
		log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		if *devDir != "" {
			if g.file != "" || len(g.overrides) > 0 {
				return usageError(cmd, errors.New("--dev-dir takes neither --config nor -c: nimbo dev has no settings"))
			}
			s.settings, s.zk, err = openDev(*devDir)
		} else if s.settings, err = conf.LoadNimbus(g.source()); err == nil {
			var config coord.Config
			if config, err = coord.ConfigOf(s.settings, slog.New(slog.DiscardHandler)); err != nil {
				return err
			}
			config.Patience = min(config.Patience, maintenancePatience)
			s.zk = coord.Connect(config)
		}
		if err != nil {
			return err
		}
		defer s.zk.Close()
		if s.Store, err = blobstore.Open(s.settings, s.zk, log); err != nil {
			return err
		}
		return run(cmd.Context(), s, args)
	}
	return cmd
}

func dryRunFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("dry-run", false, "say what would happen, and change nothing")
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func count(n int, thing string) string { return english.Plural(n, thing, "") }

// tense picks the verb for what was done, or on a dry run what would be.
func tense(dryRun bool, did, would string) string {
	if dryRun {
		return "Would " + would
	}
	return did
}

func checkCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Compare ZooKeeper's records with the bucket",
		Long:  "Check that every blob has its record and its content in the bucket. Exit with status 1 if damage remains.",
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
		return printDamages(cmd, result, result.Damages, *asJSON)
	})
}

// printDamages prints the result as JSON, or else its damages. It fails if any remain.
func printDamages(cmd *cobra.Command, result any, damages []blobstore.Damage, asJSON bool) (err error) {
	rows, remain := [][]any{{"KEY", "REPAIRED", "PROBLEM"}}, 0
	for _, d := range damages {
		if rows = append(rows, []any{d.Key, yesNo(d.Repaired), d.Problem}); !d.Repaired {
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

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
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
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), c)
		}
		cmd.PrintErrf("%s %s of %s, %s and %s.\n",
			tense(*dryRun, "Removed", "remove"), count(c.Objects, "object"), size(c.Bytes),
			count(c.Records, "record"), count(c.Uploads, "abandoned upload"))
		return nil
	})
}

func recoverCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Rebuild ZooKeeper's blob state from the bucket",
		Long:  "Rebuild the blob state after ZooKeeper has been lost or restored from a snapshot. It is safe to run again.",
	}
	takeOver := cmd.Flags().Bool("take-over", false, "take the store from the other ensemble or root that owns it")
	dryRun, asJSON := dryRunFlag(cmd), jsonFlag(cmd)
	return g.storeCommand(cmd, func(ctx context.Context, s opened, _ []string) error {
		r, err := s.Recover(ctx, blobstore.RecoverOptions{TakeOver: *takeOver, DryRun: *dryRun})
		if err != nil {
			return err
		}
		if r.Needed {
			cmd.PrintErrf("%s %s as generation %d.\n", tense(*dryRun, "Recovered", "recover"), count(r.Blobs, "blob"), r.Generation)
		} else {
			cmd.PrintErrln("Nothing to recover: the bucket and ZooKeeper are a pair.")
		}
		r.Lost = append([]blobstore.Damage{}, r.Lost...) // a list in JSON, even when empty
		return printDamages(cmd, r, r.Lost, *asJSON)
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
