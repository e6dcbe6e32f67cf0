package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

func setLogLevelCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "set_log_level NAME", "Change the log levels of a topology's workers")
	cmd.Long = "Override the levels of loggers, for SECS seconds or until removed. The root logger is ROOT.\n" +
		"LEVEL is ALL, TRACE, DEBUG, INFO, WARN, ERROR, FATAL or OFF."
	cmd.Example = "  nimbo set_log_level words -l ROOT=DEBUG:30 -l org.example=WARN -r org.example.Split"
	levels := map[string]client.LogLevel{}
	cmd.Flags().FuncP("log-setting", "l", "override a level with `logger=LEVEL[:SECS]`; repeatable", func(text string) error {
		logger, level, err := parseLogSetting(text)
		levels[logger] = level
		return err
	})
	removed := cmd.Flags().StringArrayP("remove-log-setting", "r", nil, "remove the override of `logger`; repeatable, and beats -l")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, logger := range *removed {
			levels[logger] = client.LogLevel{}
		}
		if len(levels) == 0 {
			return usageError(cmd, errors.New("give -l or -r"))
		}
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			err := c.SetLogLevels(ctx, args[0], levels)
			if err == nil {
				cmd.PrintErrf("Changed the log levels of topology %s: %s\n", printable(args[0]), listKeys(levels))
			}
			return err
		})
	}
	return cmd
}

func parseLogSetting(text string) (logger string, level client.LogLevel, err error) {
	logger, setting, _ := strings.Cut(text, "=")
	name, secs, expires := strings.Cut(setting, ":")
	if logger == "" || name == "" {
		return "", level, errors.New("expected logger=LEVEL or logger=LEVEL:SECS")
	}
	level.Level = name
	if expires {
		level.Timeout, err = seconds(secs, 0)
	}
	return logger, level, err
}
