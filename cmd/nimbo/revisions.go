package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/hint"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func historyCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "history KEY", "List a blob's revisions within the retention time")
	cmd.Args = oneKey
	asJSON := jsonFlag(cmd)
	direct := func(ctx context.Context, s opened, args []string) error {
		records, err := s.History(ctx, args[0])
		if err != nil {
			return err
		}
		history, err := asRevisions(records)
		return cmp.Or(err, printHistory(cmd, history, *asJSON))
	}
	return g.storeOrNimbusCommand(cmd, direct, func(ctx context.Context, c *client.Client, args []string) error {
		history, err := c.History(ctx, args[0])
		if err != nil {
			return err
		}
		return printHistory(cmd, history, *asJSON)
	})
}

// oneKey accepts one argument that is a key which clients can use.
var oneKey = cobra.MatchAll(one("KEY"), func(_ *cobra.Command, args []string) error { return blobstore.CheckKey(args[0]) })

// asRevisions returns records as a Nimbus would send them.
func asRevisions(records []*blobstore.Record) (revisions []client.BlobRevision, err error) {
	data, err := json.Marshal(records)
	if err == nil {
		err = json.Unmarshal(data, &revisions)
	}
	return revisions, err
}

func printHistory(cmd *cobra.Command, history []client.BlobRevision, asJSON bool) error {
	if asJSON {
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
}

func restoreCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "restore KEY", "Undo a blob's latest overwrite or delete")
	cmd.Args = oneKey
	text := cmd.Flags().String("revision", "", "restore `REVISION`, as history lists it")
	dryRun := dryRunFlag(cmd)
	// report tells how to go on after a doubtful outcome, when the same command again could undo the restore.
	report := func(key, revision string, written time.Time, err error) error {
		if again := hint.Command("blobstore restore --revision "+revision, key); errors.Is(err, client.ErrUnconfirmed) && again != "" {
			return fmt.Errorf("%w; `%s` is safe to run either way", err, again)
		}
		if err == nil {
			cmd.PrintErrf("%s %s to revision %s, of %s.\n", tense(*dryRun, "Restored", "restore"), printable(key), revision, written.Format(time.RFC3339))
		}
		return err
	}
	direct := func(ctx context.Context, s opened, args []string) (err error) {
		var revision blobstore.Revision
		if *text != "" {
			if revision, err = blobstore.ParseRevision(*text); err != nil {
				return err
			}
		}
		old, err := s.Restore(ctx, args[0], revision, *dryRun)
		switch {
		case old == nil:
			return err
		case err != nil: // once there is a record to restore, a commit may have been sent, so no Nimbus must be asked next
			again := cmp.Or(hint.Command("blobstore restore --revision "+old.Revision.String(), args[0]), "--revision")
			return errors.New(err.Error() + "; to try again, use `" + again + "`")
		}
		return report(args[0], old.Revision.String(), old.Time, nil)
	}
	return g.storeOrNimbusCommand(cmd, direct, func(ctx context.Context, c *client.Client, args []string) error {
		old, err := c.Restore(ctx, args[0], client.RestoreOptions{Revision: *text, DryRun: *dryRun})
		return report(args[0], old.Revision, old.Time, err)
	})
}
