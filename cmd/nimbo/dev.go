package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/devstorm"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus"
)

const (
	defaultPort   = 6627
	defaultHTTP   = "127.0.0.1:6680"
	defaultDevDir = ".nimbo"
)

// devFlags are the flags of nimbo dev.
type devFlags struct {
	dir, httpAddress string
	port             int
	withStorm        bool
}

func devCommand(g *globals) *cobra.Command {
	var f devFlags
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run one Nimbus on loopback, with nothing else installed",
		Long: `Run one Nimbus on 127.0.0.1 that keeps everything in a directory. It needs neither S3 nor ZooKeeper.
It stores blobs and topologies, but no supervisor can join it.

With --with-storm it also runs ZooKeeper and a supervisor, so topologies run. That needs Java and a Storm installation:
$STORM_HOME, or else the one that "storm" on the PATH belongs to. The supervisor and its workers listen on every interface.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if g.given() {
				return usageError(cmd, errors.New("nimbo dev takes neither --config nor -c; for settings, run nimbo nimbus"))
			}
			if f.dir, err = filepath.Abs(f.dir); err != nil {
				return err
			}
			if f.port != defaultPort && !cmd.Flags().Changed("http") {
				f.httpAddress = "127.0.0.1:0" // another nimbo dev may have the usual ports
			}
			return runDev(cmd.Context(), f, cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringVar(&f.dir, "dir", defaultDevDir, "`directory` that keeps the data across restarts")
	cmd.Flags().IntVar(&f.port, "port", defaultPort, "Thrift `port`")
	cmd.Flags().StringVar(&f.httpAddress, "http", defaultHTTP,
		"`address` of the dashboard and metrics, or \"\" for none; with another --port, a free one")
	cmd.Flags().BoolVar(&f.withStorm, "with-storm", false, "also run ZooKeeper and a Storm supervisor, so that topologies run")
	return cmd
}

func runDev(ctx context.Context, f devFlags, stderr io.Writer) error {
	dir := devstorm.Dir(f.dir)
	plain := devConf(f.dir, f.port, f.httpAddress)
	settings, err := conf.FromMap(plain)
	if err != nil {
		return err
	}
	log := newLogger(stderr, settings)
	tuneRuntime(log)
	var web net.Addr
	options := nimbus.Options{
		Log:       log,
		ReadyHTTP: func(address net.Addr) { web = address },
		Ready:     func(address net.Addr) { _, _ = fmt.Fprint(stderr, devBanner(address, web, f)) },
	}
	if f.withStorm {
		return devstorm.Run(ctx, dir, plain, options)
	}
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	if err := devstorm.MoveToFile(ctx, dir, settings, log); err != nil {
		return err
	}
	options.StateFile = dir.StateFile()
	return nimbus.Run(ctx, settings, options)
}

func devConf(dir string, port int, httpAddress string) conf.Map {
	return conf.Map{
		"nimbo.store.url":      (&url.URL{Scheme: "file", Path: filepath.Join(dir, "store")}).String(),
		"nimbo.bind.address":   "127.0.0.1",
		"nimbo.http.address":   httpAddress,
		"storm.local.hostname": "127.0.0.1",
		"storm.local.dir":      filepath.Join(dir, "local"),
		"nimbus.seeds":         []string{"127.0.0.1"},
		"nimbus.thrift.port":   port,
	}
}

// openDev opens the state of an earlier `nimbo dev`.
func openDev(dir string) (*conf.Settings, coord.Client, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, nil, err
	}
	if _, err := os.Stat(filepath.Join(dir, "store")); err != nil {
		return nil, nil, fmt.Errorf("%s is not a directory of nimbo dev: %w", dir, err)
	}
	if devstorm.Dir(dir).InZooKeeper() {
		return nil, nil, fmt.Errorf("%s keeps its state in the ZooKeeper of `nimbo dev --with-storm`, which --dev-dir cannot open; "+
			"start and stop nimbo dev on it once without --with-storm, which moves the state back", dir)
	}
	settings, err := conf.FromMap(devConf(dir, defaultPort, ""))
	if err != nil {
		return nil, nil, err
	}
	zk, err := coord.OpenEmbedded(devstorm.Dir(dir).StateFile())
	return settings, zk, err
}

func devBanner(address, web net.Addr, f devFlags) string {
	nimbo, flags, dashboard := "nimbo", "", ""
	if self, err := os.Executable(); err == nil && strings.Contains(self, "go-build") {
		nimbo = "go run ./cmd/nimbo"
	}
	if f.port != defaultPort {
		flags = fmt.Sprintf(" -c nimbus.thrift.port=%d", f.port)
	}
	if web != nil {
		dashboard = fmt.Sprintf("The dashboard is at http://%s/\n", web)
	}
	topologies := "No supervisor can join it, so a topology that you submit only waits. `" + nimbo + " dev --with-storm` runs it."
	if f.withStorm {
		topologies = fmt.Sprintf("A supervisor with %d slots runs what you submit with `%s jar` or `%[2]s deploy`. Storm's logs are in %s.",
			devstorm.Slots, nimbo, devstorm.Dir(f.dir).Logs())
	}
	return fmt.Sprintf(`Nimbo is listening on %s, with its data in %s. In another terminal, try:

  echo hello | %[3]s blobstore create greeting%[4]s
  %[3]s blobstore list%[4]s
  %[3]s blobstore cat greeting%[4]s

%[6]s
%[5]sStorm's own commands work too. Ctrl-C stops it.
`, address, f.dir, nimbo, flags, dashboard, topologies)
}
