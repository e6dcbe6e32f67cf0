package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

type topologyJSON struct {
	Name       string `json:"name"`
	ID         string `json:"id"`
	Status     string `json:"status"`
	Owner      string `json:"owner"`
	Workers    int    `json:"workers"`
	Executors  int    `json:"executors"`
	Tasks      int    `json:"tasks"`
	UptimeSecs int64  `json:"uptime_secs"`
}

func listCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the topologies", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			topologies, err := c.Topologies(ctx)
			if err != nil {
				return err
			}
			return printTopologies(cmd, topologies, *asJSON)
		})
	}
	return cmd
}

func printTopologies(cmd *cobra.Command, topologies []client.Topology, asJSON bool) error {
	objects := []topologyJSON{}
	rows := [][]any{{"NAME", "STATUS", "TASKS", "WORKERS", "UPTIME", "ID", "OWNER"}}
	for _, t := range topologies {
		objects = append(objects, topologyJSON{t.Name, t.ID, t.Status, t.Owner, t.Workers, t.Executors, t.Tasks, int64(t.Uptime.Seconds())})
		rows = append(rows, []any{t.Name, t.Status, t.Tasks, t.Workers, t.Uptime, t.ID, t.Owner})
	}
	switch {
	case asJSON:
		return printJSON(cmd.OutOrStdout(), objects)
	case len(topologies) == 0:
		cmd.PrintErrln("No topologies running.")
		return nil
	}
	return printTable(cmd.OutOrStdout(), rows)
}

// topologyCommand returns a command whose argument is the name of one running topology.
func topologyCommand(g *globals, use, short string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: one("NAME"), ValidArgsFunction: g.complete(topologyNames)}
}

func topologyNames(c *client.Client, ctx context.Context) ([]string, error) {
	topologies, err := c.Topologies(ctx)
	names := make([]string, len(topologies))
	for i, t := range topologies {
		names[i] = t.Name
	}
	return names, err
}
