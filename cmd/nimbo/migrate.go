package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/migrate"
	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/transfer"
	"github.com/nimbo-project/nimbo/internal/transport"
)

func importCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import [KEY|PATTERN...]",
		Args:  cobra.ArbitraryArgs,
		Short: "Copy a Java Nimbus's blobs into the store",
		Long: "Copy a Java Nimbus's blobs into the store, with their versions and ACLs, so that Nimbo can take over its cluster.\n" +
			"The source is only read. Run it again to resume, or to copy what has changed.\n" +
			"With keys, or patterns such as 'model-*', it copies only those and deletes nothing.",
		Example: "  nimbo blobstore import --from-nimbus nimbus1:6627\n  nimbo blobstore import --from-dir /var/lib/storm/blobs",
	}
	dir := cmd.Flags().String("from-dir", "", "read the blobs directory `DIR`")
	address := cmd.Flags().String("from-nimbus", "", "read from the live Nimbus at `HOST:PORT`")
	version := cmd.Flags().String("storm-version", "", "the `VERSION` of Storm that wrote the directory (default: that of the running daemons)")
	partial := cmd.Flags().Bool("partial", false, "let Nimbo serve even if some blobs cannot be imported")
	dryRun, asJSON := dryRunFlag(cmd), jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("from-dir", "from-nimbus")
	cmd.MarkFlagsMutuallyExclusive("storm-version", "from-nimbus")
	_ = cmd.MarkFlagDirname("from-dir")
	return g.storeCommand(cmd, func(ctx context.Context, s opened, only []string) (err error) {
		var source migrate.Source
		switch {
		case *dir != "":
			source, err = migrate.FromDir(ctx, s.zk, *dir, *version)
		case *address != "":
			source, err = nimbusSource(s, *address)
		case !*partial || len(only) > 0:
			err = usageError(cmd, errors.New("give --from-dir or --from-nimbus"))
		}
		if err != nil {
			return err
		}
		job := &migrate.Job{Store: s.Store, ZK: s.zk, DryRun: *dryRun, Only: only}
		result, err := withProgress(job, func() (migrate.Result, error) { return job.Import(ctx, source, *partial) })
		if err == nil {
			err = printMigration(cmd, result, tense(*dryRun, "Imported", "import"), *asJSON)
		}
		if err == nil && len(result.Problems) > 0 && !*partial {
			err = fmt.Errorf("%s could not be imported", count(len(result.Problems), "blob"))
		}
		return err
	})
}

// nimbusSource logs in as the other commands do. An address without a port has the configured one.
func nimbusSource(s opened, address string) (migrate.Source, error) {
	options, port, err := transport.ToNimbus(s.settings)
	if _, _, noPort := net.SplitHostPort(address); noPort != nil {
		address = net.JoinHostPort(address, strconv.Itoa(port))
	}
	return migrate.FromNimbus(address, options), err
}

func exportCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export --to-dir DIR",
		Short: "Write the blobs out for a Java Nimbus",
		Long: "Write the blobs as a Java Nimbus's blobs directory, and list them in ZooKeeper, so that it can lead again.\n" +
			"The store keeps them. Run it again to resume, or to copy what has changed.",
	}
	dir := cmd.Flags().String("to-dir", "", "write into the blobs directory `DIR`")
	dryRun, asJSON := dryRunFlag(cmd), jsonFlag(cmd)
	_ = cmd.MarkFlagDirname("to-dir")
	return g.storeCommand(cmd, func(ctx context.Context, s opened, _ []string) error {
		if *dir == "" {
			return usageError(cmd, errors.New("give --to-dir"))
		}
		job := &migrate.Job{Store: s.Store, ZK: s.zk, DryRun: *dryRun}
		result, err := withProgress(job, func() (migrate.Result, error) { return job.Export(ctx, *dir) })
		if err == nil {
			err = printMigration(cmd, result, tense(*dryRun, "Exported", "export"), *asJSON)
		}
		if err == nil && len(result.Problems) > 0 {
			err = fmt.Errorf("%s could not be exported", count(len(result.Problems), "blob"))
		}
		return err
	})
}

func withProgress(job *migrate.Job, run func() (migrate.Result, error)) (migrate.Result, error) {
	defer transfer.Report(func() string {
		done, total, bytes := job.Progress()
		return fmt.Sprintf("%d of %d blobs, %s copied", done, total, size(bytes))
	})()
	return run()
}

func printMigration(cmd *cobra.Command, r migrate.Result, verb string, asJSON bool) (err error) {
	cmd.PrintErrf("%s %s of %s; %d unchanged, %d removed.\n", verb, count(r.Copied, "blob"), size(r.Bytes), r.Unchanged, r.Removed)
	if asJSON {
		err = printJSON(cmd.OutOrStdout(), r)
	} else if len(r.Problems) > 0 {
		rows := [][]any{{"KEY", "PROBLEM"}}
		for _, p := range r.Problems {
			rows = append(rows, []any{p.Key, p.Problem})
		}
		err = printTable(cmd.OutOrStdout(), rows)
	}
	if r.Next != "" {
		cmd.PrintErrln(printable(r.Next))
	}
	return err
}
