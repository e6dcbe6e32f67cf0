// Command nimbo is a replacement for Apache Storm's Nimbus, and a client for either.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/launcher"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/transport"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

// exitInterrupted is what shells report for Ctrl-C.
const exitInterrupted = 130

// never stands for no timeout, which is what Storm means by one of 0.
const never = 100 * 365 * 24 * time.Hour

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process

	err := rootCommand().ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errLogged):
		return 1
	case ctx.Err() != nil && errors.Is(err, context.Canceled) && !errors.Is(err, client.ErrUnconfirmed):
		fmt.Fprintln(os.Stderr, "nimbo: interrupted")
		return exitInterrupted
	}
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error())+listingHint(err), "\n") {
		fmt.Fprintln(os.Stderr, "nimbo:", printableLine(line))
	}
	if java, ok := errors.AsType[*launcher.ExitError](err); ok {
		return java.Status
	}
	return 1
}

// listingHint names the command that lists what an error has not found.
func listingHint(err error) string {
	switch {
	case strings.Contains(err.Error(), "`nimbo "):
	case errors.Is(err, client.ErrNotFound), errors.Is(err, blobstore.ErrNotFound):
		return "; `nimbo blobstore list` lists the keys, and with --deleted those that can be restored"
	case errors.Is(err, client.ErrNotAlive):
		return "; `nimbo list` lists the topologies"
	}
	return ""
}

func rootCommand() *cobra.Command {
	g := new(globals)
	root := group("nimbo", "Apache Storm's Nimbus, with blobs on S3",
		deployCommand(g), releasesCommand(g), rollbackCommand(g), describeCommand(g), waitCommand(g),
		devCommand(g), nimbusCommand(g), blobstoreCommand(g), jarCommand(g), listCommand(g), killCommand(g),
		activateCommand(g), deactivateCommand(g), rebalanceCommand(g), setLogLevelCommand(g), getErrorsCommand(g),
		monitorCommand(g), uploadCredentialsCommand(g),
		supervisorsCommand(g), drainCommand(g), undrainCommand(g),
		statusCommand(g), recoverCommand(g), versionCommand())
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = versionText()
	root.SetVersionTemplate("{{.Version}}")
	root.SetFlagErrorFunc(usageError)
	root.PersistentFlags().StringVar(&g.file, "config", "", "read `FILE` instead of storm.yaml")
	root.PersistentFlags().StringArrayVarP(&g.overrides, "storm-option", "c", nil, "override a setting with `key=value`; repeatable")
	return root
}

// globals holds the flags that every command takes.
type globals struct {
	file      string
	overrides []string
}

func (g *globals) source() conf.Source { return conf.Source{File: g.file, Overrides: g.overrides} }

func (g *globals) given() bool { return g.file != "" || len(g.overrides) > 0 }

// withClient runs do with a connection to the configured cluster.
func (g *globals) withClient(ctx context.Context, do func(context.Context, *client.Client) error) error {
	settings, err := conf.LoadClient(g.source())
	if err != nil {
		return err
	}
	return withClientOf(ctx, settings, do)
}

func withClientOf(ctx context.Context, settings *conf.Settings, do func(context.Context, *client.Client) error) error {
	opts, port, err := transport.ToNimbus(settings)
	if err != nil {
		return err
	}
	config := client.Config{Seeds: settings.Seeds, Port: port, Timeout: cmp.Or(opts.Timeout, never), TLS: opts.TLS}
	portKey := "nimbus.thrift.port"
	if opts.TLS != nil {
		portKey = "nimbus.thrift.tls.port"
	}
	if login := opts.SASL; login != nil {
		config.ActAs = login.ActAs
		if k := login.Kerberos; k != nil {
			config.Kerberos = &client.Kerberos{Service: login.Service, Principal: k.Principal, Keytab: k.Keytab, Cache: k.Cache}
		} else {
			config.Mechanism, config.User, config.Password = login.Mechanism, login.User, login.Password
		}
	}
	c, err := client.Dial(ctx, config)
	if errors.Is(err, client.ErrUnavailable) {
		return fmt.Errorf("%w (check nimbus.seeds and %s)", err, portKey)
	} else if err != nil {
		return err
	}
	defer c.Close()
	return do(ctx, c)
}
