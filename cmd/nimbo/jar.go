package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nimbo-project/nimbo/cmd/nimbo/internal/launcher"
)

func jarCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "jar JAR CLASS [ARG...]",
		Short: "Run a topology's main class, which submits it",
		Long: `Run CLASS from JAR with Storm's libraries on the class path, as "storm jar" does. This needs Java and a Storm
installation: $STORM_HOME, or else the one that "storm" on the PATH belongs to.

The flags below work after CLASS too. All other arguments, and everything after --, go to CLASS.`,
		Example: "  nimbo jar target/wordcount.jar org.example.WordCount production -c topology.workers=4",
	}
	return g.launching(cmd, func(job launcher.Job, _ []string) error {
		java, err := launcher.New(cmd.Context(), job)
		if err != nil {
			return err
		}
		return java.Exec(cmd.Context())
	})
}

// launching gives cmd the flags and arguments of "storm jar", and makes it call start with the job that they
// describe and the arguments as they were given.
func (g *globals) launching(cmd *cobra.Command, start func(job launcher.Job, given []string) error) *cobra.Command {
	cmd.DisableFlagParsing = true // cobra would refuse the flags of CLASS
	var job launcher.Job
	flags := cmd.Flags()
	flags.StringSliceVar(&job.Jars, "jars", nil, "also upload and use these comma-separated `FILES`")
	flags.StringVar(&job.Artifacts, "artifacts", "", "also upload and use these comma-separated Maven `COORDINATES`")
	flags.StringVar(&job.Repositories, "artifactRepositories", "", "also look in these comma-separated `name^url` repositories")
	flags.StringVar(&job.LocalRepository, "mavenLocalRepositoryDirectory", "", "keep artifacts in `DIR`")
	flags.StringVar(&job.ProxyURL, "proxyUrl", "", "fetch artifacts through the proxy at `URL`")
	flags.StringVar(&job.ProxyUser, "proxyUsername", "", "log in to the proxy as `NAME`")
	flags.StringVar(&job.ProxyPassword, "proxyPassword", "", "log in to the proxy with `PASSWORD`")
	flags.BoolVar(&job.ServerClasspath, "storm-server-classpath", false, "use the libraries of Storm's daemons instead of its workers'")

	cmd.RunE = func(cmd *cobra.Command, given []string) error {
		flags.AddFlagSet(cmd.InheritedFlags())
		args, err := parseKnown(flags, given, 2)
		if err != nil {
			return usageError(cmd, err)
		}
		if flags.Changed("help") {
			return cmd.Help()
		}
		if len(args) < 2 {
			return usageError(cmd, errors.New("missing JAR or CLASS"))
		}
		job.Jar, job.Class, job.Args, job.Conf = args[0], args[1], args[2:], g.source()
		return start(job, given)
	}
	return cmd
}

// parseKnown sets flags from args and returns the other arguments in order. Once there are own of those, unknown flags
// and --help count among them, and a flag is known only by its exact spelling: -conf is not -c with the value "onf".
func parseKnown(flags *pflag.FlagSet, args []string, own int) (rest []string, err error) {
	var known []string
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if arg == "--" {
			rest = append(rest, args[i+1:]...)
			break
		}
		name, _, hasValue := strings.Cut(arg, "=")
		var flag *pflag.Flag
		if long, ok := strings.CutPrefix(name, "--"); ok {
			flag = flags.Lookup(long)
		} else if len(name) == 2 && name[0] == '-' {
			flag = flags.ShorthandLookup(name[1:])
		}
		switch {
		case !strings.HasPrefix(arg, "-"), len(rest) >= own && (flag == nil || flag.Name == "help"):
			rest = append(rest, arg)
		case flag == nil || hasValue || flag.NoOptDefVal != "":
			known = append(known, arg)
		case i+1 == len(args):
			return nil, fmt.Errorf("flag needs an argument: %s", arg)
		default:
			i++
			known = append(known, arg, args[i])
		}
	}
	return rest, flags.Parse(known)
}
