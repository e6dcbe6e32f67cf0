package main

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus"
)

const (
	defaultPort   = 6627
	defaultHTTP   = "127.0.0.1:6680"
	defaultDevDir = ".nimbo"
	devStateFile  = "state.db"
)

func devCommand(g *globals) *cobra.Command {
	var dir, httpAddress string
	var port int
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run one Nimbus on loopback, with nothing else installed",
		Long: "Run one Nimbus on 127.0.0.1 that keeps everything in a directory. It needs neither S3 nor ZooKeeper.\n" +
			"It stores blobs and topologies, but no supervisor can join it.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if g.given() {
				return usageError(cmd, errors.New("nimbo dev takes neither --config nor -c; for settings, run nimbo nimbus"))
			}
			dir, err := filepath.Abs(dir)
			if err != nil {
				return err
			}
			if port != defaultPort && !cmd.Flags().Changed("http") {
				httpAddress = "127.0.0.1:0" // another nimbo dev may have the usual ports
			}
			settings, err := devSettings(dir, port, httpAddress)
			if err != nil {
				return err
			}
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return err
			}
			log := newLogger(cmd.ErrOrStderr(), settings)
			tuneRuntime(log)
			var web net.Addr
			return nimbus.Run(cmd.Context(), settings, nimbus.Options{
				Log:       log,
				StateFile: filepath.Join(dir, devStateFile),
				ReadyHTTP: func(address net.Addr) { web = address },
				Ready:     func(address net.Addr) { _, _ = fmt.Fprint(cmd.ErrOrStderr(), devBanner(address, web, dir, port)) },
			})
		},
	}
	cmd.Flags().StringVar(&dir, "dir", defaultDevDir, "`directory` that keeps the data across restarts")
	cmd.Flags().IntVar(&port, "port", defaultPort, "Thrift `port`")
	cmd.Flags().StringVar(&httpAddress, "http", defaultHTTP,
		"`address` of the dashboard and metrics, or \"\" for none; with another --port, a free one")
	return cmd
}

func devSettings(dir string, port int, httpAddress string) (*conf.Settings, error) {
	return conf.FromMap(conf.Map{
		"nimbo.store.url":      (&url.URL{Scheme: "file", Path: filepath.Join(dir, "store")}).String(),
		"nimbo.bind.address":   "127.0.0.1",
		"nimbo.http.address":   httpAddress,
		"storm.local.hostname": "127.0.0.1",
		"storm.local.dir":      filepath.Join(dir, "local"),
		"nimbus.seeds":         []string{"127.0.0.1"},
		"nimbus.thrift.port":   port,
	})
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
	settings, err := devSettings(dir, defaultPort, "")
	if err != nil {
		return nil, nil, err
	}
	zk, err := coord.OpenEmbedded(filepath.Join(dir, devStateFile))
	return settings, zk, err
}

func devBanner(address, web net.Addr, dir string, port int) string {
	nimbo, flags, dashboard := "nimbo", "", ""
	if self, err := os.Executable(); err == nil && strings.Contains(self, "go-build") {
		nimbo = "go run ./cmd/nimbo"
	}
	if port != defaultPort {
		flags = fmt.Sprintf(" -c nimbus.thrift.port=%d", port)
	}
	if web != nil {
		dashboard = fmt.Sprintf("The dashboard is at http://%s/\n", web)
	}
	return fmt.Sprintf(`Nimbo is listening on %s, with its data in %s. In another terminal, try:

  echo hello | %[3]s blobstore create greeting%[4]s
  %[3]s blobstore list%[4]s
  %[3]s blobstore cat greeting%[4]s

%[5]sStorm's own commands work too. Ctrl-C stops it.
`, address, dir, nimbo, flags, dashboard)
}
