package main

import (
	"log/slog"
	"net"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/nimbus"
)

func nimbusCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nimbus",
		Short: "Run a Nimbus on S3 and ZooKeeper",
		Long:  "Run a Nimbus with the settings in storm.yaml, which needs nimbo.store.url beside Storm's own.",
		Args:  cobra.NoArgs,
	}
	check := cmd.Flags().Bool("check", false, "serve nothing: try the settings, the bucket and ZooKeeper, and report")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *check {
			return nimbus.Check(cmd.Context(), g.source(), cmd.OutOrStdout())
		}
		return serve(cmd, g.source())
	}
	return cmd
}

func serve(cmd *cobra.Command, source conf.Source) error {
	settings, err := conf.LoadNimbus(source)
	if err != nil {
		return err
	}
	log := newLogger(cmd.ErrOrStderr(), settings)
	slog.SetDefault(log)
	tuneRuntime(log)
	for _, warning := range settings.Warnings {
		log.Warn(warning)
	}
	if len(settings.Ignored) > 0 {
		log.Info("ignoring settings that only tune a Java Nimbus", "keys", settings.Ignored)
	}
	err = nimbus.Run(cmd.Context(), settings, nimbus.Options{
		Log: log,
		Ready: func(address net.Addr) {
			log.Info("listening on "+address.String(), "host", settings.Host, "store", settings.Store.URL)
		},
		ReadyHTTP: func(address net.Addr) {
			log.Info("serving HTTP", "url", "http://"+address.String(), "dashboard", settings.Dashboard)
		},
	})
	if err != nil && settings.LogJSON {
		log.Error("cannot serve", "error", err)
		return errLogged
	}
	return err
}
