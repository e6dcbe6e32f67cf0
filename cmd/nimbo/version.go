package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// version is set by -ldflags "-X main.version=...".
var version string

// buildVersion returns the stamped version, or else the one that the go command recorded.
func buildVersion() string {
	var recorded string
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	return cmp.Or(version, recorded, "(devel)")
}

func versionText() string {
	return fmt.Sprintf("nimbo %s (%s %s/%s)\nspeaks Storm %s\n",
		buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH, wire.StormVersion)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print Nimbo's version and the Storm version it speaks",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprint(cmd.OutOrStdout(), versionText())
			return err
		},
	}
}
