package dashboard

import (
	"slices"

	"github.com/nimbo-project/nimbo/nimbus/internal/recovery"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
)

// maxAlerts is how many topologies or blobs get an alert of their own. One further alert counts the rest.
const maxAlerts = 3

// An alert says what is wrong, and what to run.
type alert struct {
	Title, Detail string
	// Key is the blob that it is about, if there is one.
	Key    string
	Advice []advice
}

// advice reads as one sentence: the purpose, "with", and the command.
type advice struct{ Purpose, Command string }

func newAlert(title, detail, purpose, command string) alert {
	return alert{Title: title, Detail: detail, Advice: []advice{{purpose, command}}}
}

// storeAlerts takes the error of listing the blobs, if that failed.
func storeAlerts(cluster *status.Status, listing error) []alert {
	const purpose, command = "On this Nimbus’s host, test ZooKeeper and the bucket", "nimbo nimbus --check"
	switch {
	case cluster.Store.Problem != "":
		return []alert{newAlert("Blobs cannot be written", cluster.Store.Problem, purpose, command)}
	case listing != nil:
		return []alert{newAlert("Blobs cannot be listed", listing.Error(), purpose, command)}
	case cluster.Unchecked != "":
		return []alert{newAlert("Topologies cannot be checked", cluster.Unchecked, "Try the check again", "nimbo status")}
	}
	return nil
}

func nimbusAlerts(nimbuses []status.Peer) (alerts []alert) {
	if !slices.ContainsFunc(nimbuses, func(n status.Peer) bool { return n.Leader }) {
		alerts = append(alerts, newAlert("No Nimbus leads", "Workers carry on, but nothing is submitted or scheduled until one does.",
			"See which Nimbuses are running", "nimbo status"))
	}
	for _, n := range nimbuses {
		if n.Mirror != nil && n.Mirror.Problem != "" {
			alerts = append(alerts, newAlert("Nimbus "+n.Address+" cannot take uploads", n.Mirror.Problem,
				"Repair its disk, which needs no restart, and then confirm that", "nimbo status"))
		}
	}
	return alerts
}

// findingAlerts is about the topologies that are missing from ZooKeeper, out of date there, or lack blobs.
func findingAlerts(findings []recovery.Finding) (alerts []alert) {
	for _, found := range findings[:min(len(findings), maxAlerts)] {
		next := advice{"See what a recovery would do", "nimbo recover --dry-run"}
		if found.LacksBlobs {
			next = advice{"See which blobs can be restored", "nimbo blobstore list --deleted"}
		}
		alerts = append(alerts, alert{Title: "Topology " + found.ID + " needs attention", Detail: found.Problem, Advice: []advice{next}})
	}
	if more := len(findings) - maxAlerts; more > 0 {
		alerts = append(alerts, newAlert("More topologies need attention", "This page leaves out "+count(more, "topology")+".",
			"List them all", "nimbo status"))
	}
	return alerts
}
