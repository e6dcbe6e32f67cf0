package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func statusCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the Nimbuses, their local copies and the store",
		Long: "Show the Nimbuses, their local copies and the store, and name the topologies that are missing or lack blobs.\n" +
			"Exit with status 1 if none leads, the store cannot be written, or a live topology lacks blobs.",
	}
	asJSON := jsonFlag(cmd)
	direct := func(ctx context.Context, s opened, _ []string) error {
		status, err := nimbus.ReadStatus(ctx, s.Store, s.zk)
		if err != nil {
			return err
		}
		if err := s.LastCheck(); errors.Is(err, blobstore.ErrMisconfigured) && hasLeader(status) {
			return err // which is about this machine's credentials, so the leader is asked
		}
		return showStatus(cmd.OutOrStdout(), status, *asJSON)
	}
	return g.storeOrNimbusCommand(cmd, direct, func(ctx context.Context, c *client.Client, _ []string) error {
		status := new(nimbus.Status)
		data, err := c.Status(ctx)
		if err == nil {
			err = json.Unmarshal(data, status)
		}
		if err != nil {
			return err
		}
		return showStatus(cmd.OutOrStdout(), status, *asJSON)
	})
}

// showStatus prints it, and fails if something is wrong.
func showStatus(w io.Writer, status *nimbus.Status, asJSON bool) (err error) {
	if asJSON {
		err = errors.Join(printJSON(w, status), printFindings(io.Discard, status))
	} else {
		err = errors.Join(printStatus(w, status), printFindings(w, status))
	}
	if status.Store.Problem != "" {
		return errors.New(status.Store.Problem)
	}
	if !hasLeader(status) {
		return errors.Join(err, errors.New("no Nimbus is the leader"))
	}
	return err
}

func hasLeader(status *nimbus.Status) bool {
	for _, peer := range status.Nimbuses {
		if peer.Leader {
			return true
		}
	}
	return false
}

// printFindings names the topologies that are missing or lack blobs. It fails if a live one lacks blobs.
func printFindings(w io.Writer, status *nimbus.Status) error {
	lacking := 0
	for _, t := range status.Topologies {
		fmt.Fprintf(w, "Topology %s: %s.\n", printable(t.ID), printable(t.Problem))
		if t.LacksBlobs {
			lacking++
		}
	}
	if status.Unchecked != "" {
		return fmt.Errorf("cannot check the topologies: %s", status.Unchecked)
	}
	if lacking > 0 {
		return fmt.Errorf("blobs are missing from %s", count(lacking, "live topology"))
	}
	return nil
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
	err := printTable(w, rows)
	for _, peer := range status.Nimbuses {
		if m := peer.Mirror; m != nil && m.Problem != "" {
			fmt.Fprintf(w, "Nimbus %s cannot take uploads: %s.\n", printable(peer.Address), printable(m.Problem))
		}
	}
	return err
}
