package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

type blobJSON struct {
	Key               string   `json:"key"`
	Version           int64    `json:"version"`
	ACL               []string `json:"acl"`
	ReplicationFactor int      `json:"replication_factor,omitempty"`
}

func listBlobsCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "list [KEY...]", "List blobs with their versions and ACLs")
	cmd.Args = cobra.ArbitraryArgs
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, named []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) (err error) {
			keys := named
			if len(named) == 0 {
				if keys, err = c.List(ctx); err != nil {
					return err
				}
			}
			blobs, unseen, err := statAll(ctx, c, keys)
			if err != nil {
				return err
			}
			if len(named) == 0 {
				unseen = nil // deleted since the listing, or somebody else's
			} else if len(blobs) == 0 && !*asJSON {
				return unseen
			}
			return errors.Join(printBlobs(cmd, blobs, *asJSON), unseen)
		})
	}
	return cmd
}

// statAll describes blobs, several at a time. Those that are missing or denied are reported in unseen.
func statAll(ctx context.Context, c *client.Client, keys []string) (blobs []client.BlobInfo, unseen, err error) {
	infos, failures := make([]client.BlobInfo, len(keys)), make([]error, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, key := range keys {
		group.Go(func() error {
			infos[i], failures[i] = c.Stat(ctx, key)
			if errors.Is(failures[i], client.ErrNotFound) || errors.Is(failures[i], client.ErrDenied) {
				return nil
			}
			return failures[i]
		})
	}
	err = group.Wait()
	for i, info := range infos {
		if failures[i] == nil {
			blobs = append(blobs, info)
		}
	}
	return blobs, errors.Join(failures...), err
}

func printBlobs(cmd *cobra.Command, blobs []client.BlobInfo, asJSON bool) error {
	objects, rows := []blobJSON{}, [][]any{{"KEY", "VERSION", "ACL"}}
	for _, b := range blobs {
		grants := make([]string, len(b.ACL))
		for i, grant := range b.ACL {
			grants[i] = grant.String()
		}
		objects = append(objects, blobJSON{b.Key, b.Version, grants, b.ReplicationFactor})
		rows = append(rows, []any{b.Key, b.Version, b.ACL})
	}
	switch {
	case asJSON:
		return printJSON(cmd.OutOrStdout(), objects)
	case len(blobs) == 0:
		cmd.PrintErrln("No blobs.")
		return nil
	}
	return printTable(cmd.OutOrStdout(), rows)
}
