package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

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
			if g.given() {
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
