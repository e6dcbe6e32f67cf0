package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

func describeCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "describe NAME", "Show a topology's health, deploy, workers, errors and blobs")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			d, err := c.Describe(ctx, args[0])
			if err != nil {
				return err
			}
			w := cmd.OutOrStdout()
			if *asJSON {
				// An empty list is [], never null.
				d.Workers = append([]client.Worker{}, d.Workers...)
				d.Errors = append([]client.ComponentError{}, d.Errors...)
				d.Blobs = append([]client.TopologyBlob{}, d.Blobs...)
				return printJSON(w, d)
			}
			return cmp.Or(printSummary(w, d), printDeploy(w, d.Deploy), printWorkers(w, d.Workers), printErrors(w, d.Errors), printTopologyBlobs(w, d.Blobs))
		})
	}
	return cmd
}

// verdict gives a state and its reason.
func verdict(h client.Health) string {
	if h.Reason == "" {
		return h.State
	}
	return h.State + ": " + h.Reason
}

func printSummary(w io.Writer, d client.Description) error {
	return printTable(w, [][]any{
		{"Name:", d.Name},
		{"ID:", d.ID},
		{"Status:", d.Status},
		{"Owner:", cmp.Or(d.Owner, "-")},
		{"Submitted:", moment(d.Submitted)},
		{"Health:", verdict(d.Health)},
		{"Since:", moment(d.Health.Since)},
	})
}

func printDeploy(w io.Writer, d *client.Deploy) error {
	if d == nil {
		return nil
	}
	fmt.Fprintf(w, "\nDeploy from %s to %s: %s\n", printable(d.Old), printable(d.New), printable(d.Phase))
	var rows [][]any
	for _, step := range d.Steps {
		rows = append(rows, []any{moment(step.Time), step.Phase, step.Text})
	}
	err := printTable(w, rows)
	if d.Reason != "" {
		fmt.Fprintln(w, "Reason:", printable(d.Reason))
	}
	if d.LastError != "" {
		fmt.Fprintf(w, "The last error of %s:\n", printable(d.New))
		printIndented(w, d.LastError)
	}
	return err
}

func printWorkers(w io.Writer, workers []client.Worker) error {
	rows := [][]any{{"WORKER", "EXECUTORS", "RESTARTS", "HEARD", "HEALTH"}}
	for _, worker := range workers {
		slot := net.JoinHostPort(worker.Host, strconv.Itoa(worker.Port))
		rows = append(rows, []any{slot, worker.Executors, worker.Restarts, moment(worker.Heard), verdict(worker.Health)})
	}
	return printSection(w, rows, "No workers.")
}

func printErrors(w io.Writer, errs []client.ComponentError) error {
	if len(errs) == 0 {
		_, err := fmt.Fprintln(w, "\nNo errors.")
		return err
	}
	for _, e := range errs {
		slot := net.JoinHostPort(e.Host, strconv.Itoa(e.Port))
		fmt.Fprintf(w, "\nError of %s on %s at %s:\n", printable(e.Component), printable(slot), moment(e.Time))
		printIndented(w, e.Text)
	}
	return nil
}

func printTopologyBlobs(w io.Writer, blobs []client.TopologyBlob) error {
	rows := [][]any{{"BLOB", "SIZE"}}
	for _, blob := range blobs {
		amount := size(blob.Size)
		if blob.Missing {
			amount = "missing"
		}
		rows = append(rows, []any{blob.Key, amount})
	}
	return printSection(w, rows, "No blobs.")
}

// printSection prints a table after an empty line, or the sentence none if the table has only its header.
func printSection(w io.Writer, rows [][]any, none string) error {
	if len(rows) == 1 {
		rows = [][]any{{none}}
	}
	_, err := fmt.Fprintln(w)
	return errors.Join(err, printTable(w, rows))
}
