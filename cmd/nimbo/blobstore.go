package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/transfer"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func blobstoreCommand(g *globals) *cobra.Command {
	return group("blobstore", "Store, read and manage blobs",
		createCommand(g), updateCommand(g), putCommand(g), catCommand(g), listBlobsCommand(g), deleteCommand(g), setACLCommand(g), replicationCommand(g),
		checkCommand(g), gcCommand(g), recoverBlobsCommand(g), resetCommand(g), historyCommand(g), restoreCommand(g),
		usageCommand(g), importCommand(g), exportCommand(g))
}

// keyCommand returns a command whose argument is the key of one blob that exists.
func keyCommand(g *globals, use, short string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: one("KEY"), ValidArgsFunction: g.complete((*client.Client).List)}
}

// aclValue is a flag that holds an ACL.
type aclValue struct{ *client.ACL }

func (aclValue) Type() string { return "ACL" }

func (v aclValue) Set(text string) (err error) {
	*v.ACL, err = client.ParseACL(text)
	return err
}

func createCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "create KEY",
		Short:             "Store a new blob",
		Example:           "  nimbo blobstore create words -f words.txt --acl o::r--",
		Args:              one("KEY"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	options := createFlags(cmd)
	return g.uploadCommand(cmd, func(ctx context.Context, c *client.Client, key string, content io.Reader) (string, error) {
		return "Created", c.Create(ctx, key, content, options())
	})
}

// createFlags adds those of a new blob, and returns what reads them.
func createFlags(cmd *cobra.Command) func() client.CreateOptions {
	var acl client.ACL
	cmd.Flags().VarP(aclValue{&acl}, "acl", "a", "who may do what, such as u:alice:rwa,o::r--")
	factor := cmd.Flags().Int32P("replication-factor", "r", 0, "keep `N` copies (default: the cluster's setting)")
	return func() client.CreateOptions {
		return client.CreateOptions{ACL: acl, ReplicationFactor: max(int(*factor), 0)} // Storm spells the default -1
	}
}

func updateCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "update KEY", "Replace a blob's content")
	return g.uploadCommand(cmd, func(ctx context.Context, c *client.Client, key string, content io.Reader) (string, error) {
		return "Updated", c.Update(ctx, key, content)
	})
}

func putCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "put KEY", "Store a blob, whether or not it exists")
	cmd.Long = "Create the blob, or replace its content. One that exists keeps its ACL and replication factor, unless the flags give others."
	options := createFlags(cmd)
	return g.uploadCommand(cmd, func(ctx context.Context, c *client.Client, key string, content io.Reader) (string, error) {
		created, err := c.Put(ctx, key, content, options())
		if created || err != nil {
			return "Created", err
		}
		if cmd.Flags().Changed("replication-factor") {
			_, err = c.SetReplication(ctx, key, options().ReplicationFactor)
		}
		if cmd.Flags().Changed("acl") && err == nil {
			err = c.SetACL(ctx, key, options().ACL)
		}
		if err != nil {
			return "", fmt.Errorf("the content is stored, but: %w", err)
		}
		return "Updated", nil
	})
}

// uploadCommand completes cmd as one that stores a file under its key. Store returns the word for what it has done.
func (g *globals) uploadCommand(cmd *cobra.Command, store func(context.Context, *client.Client, string, io.Reader) (string, error)) *cobra.Command {
	file := cmd.Flags().StringP("file", "f", "-", "read the content from `FILE`; - is standard input")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var done string
		err := transfer.From(cmd.Context(), *file, printable(args[0]), func(content io.Reader) error {
			return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) (err error) {
				done, err = store(ctx, c, args[0], content)
				return err
			})
		})
		if err == nil {
			cmd.PrintErrln(done, printable(args[0]))
		}
		return err
	}
	return cmd
}

func catCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "cat KEY", "Print or save a blob's content")
	file := cmd.Flags().StringP("file", "f", "-", "write to `FILE`, which changes only on success; - is standard output")
	revision := cmd.Flags().String("revision", "", "read `REVISION`, as history lists it, even of a deleted blob")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			return transfer.To(*file, printable(args[0]), func(w io.Writer) (err error) {
				if cmd.Flags().Changed("revision") {
					_, err = c.DownloadRevision(ctx, args[0], *revision, w)
				} else {
					_, err = c.Download(ctx, args[0], w)
				}
				return err
			})
		})
	}
	return cmd
}

func deleteCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "delete KEY...", "Delete blobs, stopping at the first failure")
	cmd.Args = some("KEY")
	cmd.RunE = func(cmd *cobra.Command, keys []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			for _, key := range keys {
				if err := c.Delete(ctx, key); err != nil {
					return err
				}
				cmd.PrintErrln("Deleted", printable(key))
			}
			return nil
		})
	}
	return cmd
}

func setACLCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "set-acl KEY", "Replace a blob's ACL")
	var acl client.ACL
	cmd.Flags().VarP(aclValue{&acl}, "set", "s", "the new ACL, such as u:alice:rwa,o::r-- (default: the current one)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			key := args[0]
			if !cmd.Flags().Changed("set") {
				current, err := c.Stat(ctx, key)
				if err != nil {
					return err
				}
				acl = current.ACL
			}
			if err := c.SetACL(ctx, key, acl); err != nil {
				return err
			}
			if stored, err := c.Stat(ctx, key); err == nil { // Nimbus may have added to it
				acl = stored.ACL
			}
			cmd.PrintErrf("The ACL of %s is now %s\n", printable(key), printable(acl.String()))
			return nil
		})
	}
	return cmd
}

func replicationCommand(g *globals) *cobra.Command {
	cmd := keyCommand(g, "replication (--read | --update -r N) KEY", "Print how many copies a blob has, or set how many it should have")
	read := cmd.Flags().Bool("read", false, "print the number of copies")
	update := cmd.Flags().Bool("update", false, "set the replication factor, and print it")
	factor := cmd.Flags().Int32P("replication-factor", "r", 0, "with --update, keep `N` copies")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *read == *update || *update != cmd.Flags().Changed("replication-factor") {
			return usageError(cmd, errors.New("give either --read, or --update with --replication-factor"))
		}
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) (err error) {
			var n int
			if *read {
				n, err = c.Replication(ctx, args[0])
			} else {
				n, err = c.SetReplication(ctx, args[0], max(int(*factor), 0))
			}
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), n)
			}
			return err
		})
	}
	return cmd
}
