package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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

func jsonOf(b client.BlobInfo) blobJSON {
	grants := make([]string, len(b.ACL))
	for i, grant := range b.ACL {
		grants[i] = grant.String()
	}
	return blobJSON{b.Key, b.Version, grants, b.ReplicationFactor}
}

type longBlobJSON struct {
	blobJSON
	Size     int64     `json:"size"`
	SHA256   string    `json:"sha256"`
	Revision string    `json:"revision"`
	Time     time.Time `json:"time"`
	Deleted  time.Time `json:"deleted,omitzero"`
	Until    time.Time `json:"until,omitzero"`
}

func longJSONOf(r client.BlobRevision) longBlobJSON {
	return longBlobJSON{blobJSON: jsonOf(r.BlobInfo), Size: r.Size, SHA256: r.SHA256, Revision: r.Revision, Time: r.Time}
}

func listBlobsCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "list [KEY...]", "List blobs with their versions and ACLs")
	cmd.Args = cobra.ArbitraryArgs
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	long := cmd.Flags().BoolP("long", "l", false, "also show each blob's size, time and revision")
	deleted := cmd.Flags().Bool("deleted", false, "list the deleted blobs that can still be restored")
	cmd.RunE = func(cmd *cobra.Command, named []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) (err error) {
			if *deleted {
				return listDeleted(cmd, c, named, *asJSON)
			}
			if *long {
				return listLong(cmd, c, named, *asJSON)
			}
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
		objects = append(objects, jsonOf(b))
		rows = append(rows, []any{b.Key, b.Version, b.ACL})
	}
	return printListing(cmd, objects, rows, asJSON, "No blobs.")
}

func listLong(cmd *cobra.Command, c *client.Client, named []string, asJSON bool) (err error) {
	var blobs []client.BlobRevision
	if len(named) == 0 {
		if blobs, err = c.ListDetails(cmd.Context()); err != nil {
			return err
		}
	}
	var unseen error
	for _, key := range named {
		switch blob, err := c.Details(cmd.Context(), key); {
		case err == nil:
			blobs = append(blobs, blob)
		case errors.Is(err, client.ErrNotFound), errors.Is(err, client.ErrDenied):
			unseen = errors.Join(unseen, err)
		default:
			return err
		}
	}
	if unseen != nil && len(blobs) == 0 && !asJSON {
		return unseen
	}
	objects, rows := []longBlobJSON{}, [][]any{{"KEY", "SIZE", "CHANGED", "REVISION", "VERSION", "ACL"}}
	for _, b := range blobs {
		objects = append(objects, longJSONOf(b))
		rows = append(rows, []any{b.Key, size(b.Size), moment(b.Time), b.Revision, b.Version, b.ACL})
	}
	return errors.Join(printListing(cmd, objects, rows, asJSON, "No blobs."), unseen)
}

func listDeleted(cmd *cobra.Command, c *client.Client, named []string, asJSON bool) error {
	deleted, err := c.ListDeleted(cmd.Context())
	if err != nil {
		return err
	}
	for _, key := range named {
		if !slices.ContainsFunc(deleted, func(d client.DeletedBlob) bool { return d.Last.Key == key }) {
			return fmt.Errorf("%q is not a deleted blob that can be restored; `nimbo blobstore list --deleted` lists them", key)
		}
	}
	objects, rows := []longBlobJSON{}, [][]any{{"KEY", "SIZE", "DELETED", "RESTORABLE UNTIL", "REVISION"}}
	for _, d := range deleted {
		if len(named) == 0 || slices.Contains(named, d.Last.Key) {
			object := longJSONOf(d.Last)
			object.Deleted = d.Time
			object.Until = d.Until
			objects = append(objects, object)
			rows = append(rows, []any{d.Last.Key, size(d.Last.Size), moment(d.Time), moment(d.Until), d.Last.Revision})
		}
	}
	return printListing(cmd, objects, rows, asJSON, "No deleted blob can be restored.")
}

// printListing prints the objects as JSON, or else the rows under their heading, or else the message for none.
func printListing(cmd *cobra.Command, objects any, rows [][]any, asJSON bool, none string) error {
	switch {
	case asJSON:
		return printJSON(cmd.OutOrStdout(), objects)
	case len(rows) == 1:
		cmd.PrintErrln(none)
		return nil
	}
	return printTable(cmd.OutOrStdout(), rows)
}
