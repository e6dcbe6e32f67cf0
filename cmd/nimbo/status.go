package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus"
)

func statusCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the Nimbuses, their local copies and the store",
		Long:  "Show the Nimbuses, their local copies and the store. Exit with status 1 if none leads or the store cannot be written.",
	}
	asJSON := jsonFlag(cmd)
	return g.storeCommand(cmd, func(ctx context.Context, s opened, _ []string) error {
		status, err := nimbus.ReadStatus(ctx, s.Store, s.zk)
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), status)
		} else {
			err = printStatus(cmd.OutOrStdout(), status)
		}
		if status.Store.Problem != "" {
			return errors.New(status.Store.Problem)
		}
		for _, peer := range status.Nimbuses {
			if peer.Leader {
				return err
			}
		}
		return errors.New("no Nimbus is the leader")
	})
}

func printStatus(w io.Writer, status *nimbus.Status) error {
	store := status.Store
	fmt.Fprintf(w, "Store %s is at revision %s, with %s under way and %s not yet in the bucket.\n\n",
		printable(store.URL), store.Head, count(store.Uploads, "upload"), count(store.Uncopied, "commit"))
	rows := [][]any{{"NIMBUS", "ROLE", "UPTIME", "COPIES", "SIZE", "MISSING", "COMMITS BEHIND"}}
	for _, peer := range status.Nimbuses {
		role := "follower"
		if peer.Leader {
			role = "leader"
		}
		row := []any{peer.Address, role, time.Duration(peer.UptimeSecs) * time.Second, "-", "-", "-", "-"}
		if m := peer.Mirror; m != nil {
			row = append(row[:3], m.Copies, size(m.Bytes), m.Missing, max(store.Head.Sequence-m.Revision.Sequence, 0))
		}
		rows = append(rows, row)
	}
	return printTable(w, rows)
}
