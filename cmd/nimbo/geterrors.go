package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

func getErrorsCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "get-errors NAME", "Print the latest error of each of a topology's components, as JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		out := json.NewEncoder(cmd.OutOrStdout())
		out.SetEscapeHTML(false)
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			name := args[0]
			texts, err := c.LastErrors(ctx, name)
			if errors.Is(err, client.ErrNotAlive) {
				return errors.Join(err, out.Encode(map[string]string{"Failure": "No topologies running with name " + name}))
			} else if err != nil {
				return err
			}
			return out.Encode(map[string]any{"Topology Name": name, "Comp-Errors": texts})
		})
	}
	return cmd
}
