package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

const devDirFlag = "dev-dir"

// maintenancePatience is how long a command waits for ZooKeeper.
const maintenancePatience = 5 * time.Second

// opened is a store that a command has opened itself, with no Nimbus in between.
type opened struct {
	*blobstore.Store
	settings *conf.Settings
	zk       coord.Client
}

// A storeAction is a command's work on a store that it has opened itself.
type storeAction func(ctx context.Context, s opened, args []string) error

// storeCommand completes cmd as one that runs on the store of the cluster in storm.yaml, or of a stopped `nimbo dev`.
func (g *globals) storeCommand(cmd *cobra.Command, run storeAction) *cobra.Command {
	cmd.Flags().String(devDirFlag, "", "work on the data in `DIR` of a nimbo dev that is not running")
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var s opened
		if devDir := cmd.Flag(devDirFlag).Value.String(); devDir == "" {
			s.settings, s.zk, err = g.openCluster()
		} else if g.given() {
			err = usageError(cmd, errors.New("--dev-dir takes neither --config nor -c: nimbo dev has no settings"))
		} else {
			s.settings, s.zk, err = openDev(devDir)
		}
		if err != nil {
			return err
		}
		defer s.zk.Close()
		if s.Store, err = blobstore.Open(s.settings, s.zk, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))); err != nil {
			return err
		}
		return run(cmd.Context(), s, args)
	}
	return cmd
}

func (g *globals) openCluster() (*conf.Settings, coord.Client, error) {
	settings, err := conf.LoadNimbus(g.source())
	if err != nil {
		return nil, nil, notANimbus{err}
	}
	config, err := coord.ConfigOf(settings, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, notANimbus{err}
	}
	config.Patience = min(config.Patience, maintenancePatience)
	return settings, coord.Connect(config), nil
}

// notANimbus means that this machine lacks the settings, or the files, with which a Nimbus opens the store.
type notANimbus struct{ error }

// storeOrNimbusCommand is storeCommand for one that a running Nimbus can do too. The store comes first, since it needs no
// Nimbus to be up. The Nimbus is asked if the store is out of this machine's reach, which direct has to find out before it
// prints or changes anything.
func (g *globals) storeOrNimbusCommand(cmd *cobra.Command, direct storeAction, remote func(context.Context, *client.Client, []string) error) *cobra.Command {
	onStore := g.storeCommand(cmd, direct).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cause := onStore(cmd, args)
		_, unconfigured := errors.AsType[notANimbus](cause)
		outOfReach := errors.Is(cause, blobstore.ErrMisconfigured) || errors.Is(cause, coord.ErrUnavailable) || errors.Is(cause, coord.ErrDenied)
		if !unconfigured && !outOfReach || cmd.Flag(devDirFlag).Changed || cmd.Context().Err() != nil {
			return cause
		}
		// The settings that named the store also name its Nimbuses. A user's own may be of another cluster.
		settings, err := conf.LoadNimbus(g.source())
		if err != nil {
			settings, err = conf.LoadClient(g.source())
		}
		if err != nil {
			return err
		}
		reached := false
		err = withClientOf(cmd.Context(), settings, func(ctx context.Context, c *client.Client) error {
			reached = true
			return remote(ctx, c, args)
		})
		if err != nil && (!reached || errors.Is(err, client.ErrUnsupported)) {
			return fmt.Errorf("%w\nnor can the store be opened without a Nimbus: %w", err, cause)
		}
		return err
	}
	return cmd
}

func dryRunFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("dry-run", false, "say what would happen, and change nothing")
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }
