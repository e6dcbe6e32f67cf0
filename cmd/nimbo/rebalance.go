package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

func rebalanceCommand(g *globals) *cobra.Command {
	cmd := topologyCommand(g, "rebalance NAME", "Spread a topology over the cluster afresh, and change its size")
	cmd.Long = `Stop the topology's spouts now. After a wait, Nimbus applies the changes, assigns the executors afresh and restores
the topology's status.

Each -c also overrides a setting of the topology, and beats -t, unless it only says how to reach the cluster.`
	cmd.Example = "  nimbo rebalance words -w 10 -n 4 -e split=8 -c topology.max.spout.pending=500"
	r := rebalancing{Executors: map[string]int{}, Resources: map[string]map[string]float64{}, Conf: map[string]any{}}
	wait := waitFlag(cmd, "the change")
	cmd.Flags().FuncP("num-workers", "n", "run in `N` workers", r.setWorkers)
	cmd.Flags().FuncP("executor", "e", "set a component's number of executors with `component=N`; repeatable", r.addExecutors)
	cmd.Flags().FuncP("resources", "r", "set resources with `JSON` such as {\"component\": {\"resource\": 50}}", r.addResources)
	cmd.Flags().FuncP("topology-conf", "t", "override the topology's settings with a `JSON` object", r.addConf)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		overrides, err := conf.ParseOverrides(g.overrides)
		if err != nil {
			return err
		}
		maps.DeleteFunc(overrides, func(key string, _ any) bool { return locatesCluster(key) })
		maps.Copy(r.Conf, overrides)
		return g.withClient(cmd.Context(), func(ctx context.Context, c *client.Client) error {
			if err := c.Rebalance(ctx, args[0], *wait, client.RebalanceOptions(r)); err != nil {
				return err
			}
			if len(r.Conf) > 0 {
				cmd.PrintErrln("Overriding", listKeys(r.Conf)) // values may be secret
			}
			cmd.PrintErrf("Topology %s is rebalancing\n", printable(args[0]))
			return nil
		})
	}
	return cmd
}

// locatesCluster reports whether a setting says how to reach the cluster. The caller's way to it, such as a tunnel, need
// not be the workers', and the caller's credentials are not theirs.
func locatesCluster(key string) bool {
	if key == "nimbo.replace" { // the one of Nimbo's keys that a topology keeps
		return false
	}
	return strings.HasPrefix(key, "nimbo.") || strings.HasPrefix(key, "nimbus.thrift.tls.") || slices.Contains([]string{
		"nimbus.seeds", "nimbus.host", "nimbus.thrift.port", "storm.zookeeper.servers", "storm.zookeeper.port", "storm.zookeeper.root",
		"storm.thrift.transport", "nimbus.thrift.transport", "nimbus.thrift.client.use.tls", "java.security.auth.login.config",
		"storm.doAsUser",
	}, key)
}

// rebalancing gathers the flags of rebalance.
type rebalancing client.RebalanceOptions

func (r *rebalancing) setWorkers(text string) (err error) {
	r.Workers, err = wholeNumber(text, 1)
	return err
}

func (r *rebalancing) addExecutors(text string) (err error) {
	i := strings.LastIndexByte(text, '=') // a component's id may hold one too
	if i < 1 {
		return errors.New("expected component=N")
	}
	r.Executors[text[:i]], err = wholeNumber(text[i+1:], 1)
	return err
}

func (r *rebalancing) addResources(text string) error {
	components, err := conf.ParseJSON([]byte(text))
	if err != nil {
		return err
	}
	for id := range components {
		resources := components.Map(id)
		if resources == nil {
			return fmt.Errorf("the component %q needs an object of resources and amounts", id)
		}
		r.Resources[id] = map[string]float64{}
		for resource := range resources {
			amount, ok := resources.Float(resource)
			if !ok || amount < 0 {
				return fmt.Errorf("the resource %q of %q needs a number that is not negative", resource, id)
			}
			r.Resources[id][resource] = amount
		}
	}
	return nil
}

func (r *rebalancing) addConf(text string) error {
	settings, err := conf.ParseJSON([]byte(text))
	if err != nil {
		return err
	}
	maps.Copy(r.Conf, settings)
	return settings.Validate()
}
