package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/properties"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

// uploadCredentialsCommand prints neither values nor keys: a slip can put a secret in the place of either.
func uploadCredentialsCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "upload-credentials NAME [KEY VALUE]...", "Give a topology's workers new credentials")
	cmd.Long = "Upload the credentials in a Java properties file and in the arguments, which win.\n" +
		"Other users of this machine can see arguments, so prefer the file."
	cmd.Example = "  nimbo upload-credentials words -f credentials.properties"
	cmd.Args = cobra.MatchAll(some("NAME"), pairsAfterName)
	cmd.ValidArgsFunction = firstOnly(cmd.ValidArgsFunction)
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if _, harmless := errors.AsType[*pflag.ValueRequiredError](err); !harmless {
			err = errors.New("an argument that starts with - is not a valid flag; if it is a KEY or VALUE, put -- before the pairs")
		}
		return usageError(cmd, err)
	})
	file := cmd.Flags().StringP("file", "f", "", "read credentials from the properties `FILE`")
	owner := cmd.Flags().StringP("user", "u", "", "fail unless `USER` owns the topology")
	required := cmd.Flags().BoolP("exception-when-empty", "e", false, "fail if there are no credentials to upload")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		name, credentials := args[0], map[string]string{}
		if cmd.Flags().Changed("user") && *owner == "" {
			return usageError(cmd, errors.New("--user is empty"))
		}
		if cmd.Flags().Changed("file") {
			if credentials, err = properties.ReadFile(*file); err != nil {
				return err
			}
			warnOfStrayMarks(cmd, credentials)
		}
		for pair := range slices.Chunk(args[1:], 2) {
			credentials[pair[0]] = pair[1]
		}
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			if len(credentials) == 0 {
				return nothingToUpload(cmd, c, name, *required)
			}
			err := c.UploadCredentials(ctx, name, *owner, credentials)
			if err == nil {
				cmd.PrintErrln("Uploaded new creds to topology:", printable(name))
			}
			return err
		})
	}
	return cmd
}

func pairsAfterName(cmd *cobra.Command, args []string) error {
	if len(args)%2 == 0 {
		return usageError(cmd, errors.New("after NAME, each KEY needs a VALUE as an argument of its own"))
	}
	if slices.ContainsFunc(args, func(arg string) bool { return !utf8.ValidString(arg) }) {
		return errors.New("an argument is not UTF-8 text")
	}
	return nil
}

// strayMarks matches a value in quotes, or with a space at either end.
var strayMarks = regexp.MustCompile(`(?s)^".*"$|^'.*'$|^[\pZ\t]|[\pZ\t]$`)

// warnOfStrayMarks points out what Java's format keeps in a value, and the file's author may not have meant.
func warnOfStrayMarks(cmd *cobra.Command, credentials map[string]string) {
	if slices.ContainsFunc(slices.Collect(maps.Values(credentials)), strayMarks.MatchString) {
		cmd.PrintErrln("Warning: a value in the file is in quotes or has a space at one end. As in Storm, those are part of the value.")
	}
}

// nothingToUpload sends nothing, since Storm 1.x would replace the topology's credentials with none.
func nothingToUpload(cmd *cobra.Command, c *client.Client, name string, required bool) error {
	const why = "no credentials were given, and nimbo does not run the Java plug-ins of topology.auto-credentials"
	names, err := topologyNames(c, cmd.Context())
	switch {
	case err != nil:
		return err
	case !slices.Contains(names, name):
		return fmt.Errorf("upload credentials to %q: %w", name, client.ErrNotAlive)
	case required:
		return errors.New(why)
	}
	cmd.PrintErrln("Nothing uploaded:", why)
	return nil
}
