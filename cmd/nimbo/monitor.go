package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/nimbus/client"
)

// A monitor follows the count of one stream of one component.
type monitor struct {
	cmd                                *cobra.Command
	topology, component, stream, watch string
	interval                           time.Duration
}

func monitorCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "monitor NAME", "Print a component's throughput until Ctrl-C")
	cmd.Example = "  nimbo monitor words -m split -i 10"
	m := &monitor{cmd: cmd, interval: 4 * time.Second}
	cmd.Flags().FuncP("interval", "i", "print a row every `SECS` (default 4)", func(text string) (err error) {
		m.interval, err = seconds(text, 1)
		return err
	})
	cmd.Flags().StringVarP(&m.component, "component", "m", "", "watch the component `ID` (default: list the components)")
	cmd.Flags().StringVarP(&m.stream, "stream", "s", "default", "watch the stream `ID`")
	cmd.Flags().StringVarP(&m.watch, "watch", "w", "emitted", "count `TUPLES` that are emitted, or transferred")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if m.watch != "emitted" && m.watch != "transferred" {
			return usageError(cmd, fmt.Errorf("--watch %q is neither emitted nor transferred", m.watch))
		}
		m.topology = args[0]
		if m.component == "" {
			return g.withClient(cmd.Context(), m.list)
		}
		if err := g.withClient(cmd.Context(), m.follow); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil // Ctrl-C is the way to end it
	}
	return cmd
}

func (m *monitor) list(ctx context.Context, c *client.Client) error {
	components, err := c.Components(ctx, m.topology)
	if err != nil {
		return err
	}
	if len(components) == 0 {
		m.cmd.PrintErrln("No component has executors on a supervisor.")
		return nil
	}
	rows := [][]any{{"COMPONENT", "EXECUTORS", "STREAMS"}}
	for _, component := range components {
		rows = append(rows, []any{component.ID, component.Executors, listKeys(component.Emitted)})
	}
	defer m.cmd.PrintErrln("Choose a component with -m.")
	return printTable(m.cmd.OutOrStdout(), rows)
}

type sample struct {
	at        time.Time
	executors int
	count     int64
}

// errNoFigures is a wrong name at the start, and later a gap while workers restart.
var errNoFigures = errors.New("no figures")

func (m *monitor) sample(ctx context.Context, c *client.Client) (sample, error) {
	components, err := c.Components(ctx, m.topology)
	if err != nil {
		return sample{}, err
	}
	byID := map[string]client.Component{}
	for _, component := range components {
		byID[component.ID] = component
	}
	component, ok := byID[m.component]
	if !ok {
		return sample{}, fmt.Errorf("%w for the component %q; components with executors: %s", errNoFigures, m.component, listKeys(byID))
	}
	counts := component.Emitted
	if m.watch == "transferred" {
		counts = component.Transferred
	}
	count, ok := counts[m.stream]
	if !ok {
		return sample{}, fmt.Errorf("%w for the stream %q of %q; streams with figures: %s", errNoFigures, m.stream, m.component, listKeys(counts))
	}
	return sample{time.Now(), component.Executors, count}, nil
}

// follow prints rows until ctx ends. As in Storm, the first holds the whole count so far.
func (m *monitor) follow(ctx context.Context, c *client.Client) error {
	last, err := m.sample(ctx, c)
	if err != nil {
		return err
	}
	fmt.Fprintf(m.cmd.OutOrStdout(), "topology\tcomponent\tparallelism\tstream\ttime-diff ms\t%s\tthroughput (Kt/s)\n", m.watch)
	if err := m.printRow(sample{at: last.at}, last); err != nil {
		return err
	}
	for tick := time.Tick(m.interval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
		next, err := m.sample(ctx, c)
		switch {
		case errors.Is(err, errNoFigures):
			m.cmd.PrintErrln("Waiting:", err)
			continue
		case err != nil:
			return err
		case next.count < last.count:
			m.cmd.PrintErrln("The count fell, as it does when a worker restarts; counting from here.")
		default:
			if err := m.printRow(last, next); err != nil {
				return err
			}
		}
		last = next
	}
}

func (m *monitor) printRow(from, to sample) error {
	ms, tuples, perMs := to.at.Sub(from.at).Milliseconds(), to.count-from.count, 0.0
	if ms > 0 {
		perMs = float64(tuples) / float64(ms)
	}
	_, err := fmt.Fprintf(m.cmd.OutOrStdout(), "%s\t%s\t%d\t%s\t%d\t%d\t%.5f\n",
		printable(m.topology), printable(m.component), to.executors, printable(m.stream), ms, tuples, perMs)
	return err
}
