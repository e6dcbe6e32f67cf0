package topology

import (
	"fmt"
	"math"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
)

// The keys of a topology's conf that concern deploys. Only keyReplace is stored.
const (
	keyReplace   = "nimbo.replace"
	keyTicket    = "nimbo.deploy"
	keyDrain     = "nimbo.deploy.wait.secs"
	keyProbation = "nimbo.deploy.probation.secs"
)

const (
	// MinDrainSecs lies between the deactivation of one version and the activation of the other. Workers follow a change of
	// status within about a second, and never confirm it.
	MinDrainSecs = 2
	// defaultProbationSecs outlasts the minute between two of a worker's beats in ZooKeeper.
	defaultProbationSecs = 65
	maxTicket            = 64
)

// NewDeployOptions returns the options with the given times. A negative time is the default.
func NewDeployOptions(waitSecs, probationSecs int32) *DeployOptions {
	if probationSecs < 0 {
		probationSecs = defaultProbationSecs
	}
	return &DeployOptions{WaitSecs: max(waitSecs, MinDrainSecs), ProbationSecs: probationSecs}
}

// Replaceable reports whether the topology lets a plain submit replace it.
func (t *Topology) Replaceable() bool { return t.Conf().Bool(keyReplace) }

// ReadDeployOptions returns how a submitted conf is to replace the running topology of its name, or nil if it is not to.
// Every error is an [InvalidError].
func ReadDeployOptions(confJSON string, running *Topology) (*DeployOptions, error) {
	end, err := admit(confJSON, nil)
	if err != nil {
		return nil, invalid(err)
	}
	defer end()
	c, _ := parseConf(confJSON) // one that cannot be parsed asks for nothing
	if !has(c, keyTicket) && (!c.Bool(keyReplace) || !running.Replaceable()) {
		return nil, nil
	}
	options, err := readDeployOptions(c)
	if err != nil {
		return nil, invalidf("topology conf: %w", err)
	}
	return options, nil
}

func readDeployOptions(c conf.Map) (*DeployOptions, error) {
	secs := map[string]int32{keyDrain: -1, keyProbation: -1}
	for _, key := range sortedKeys(c) {
		if !strings.HasPrefix(key, keyTicket+".") {
			continue
		}
		if _, known := secs[key]; !known {
			return nil, fmt.Errorf("%.80q is neither %s nor %s", key, keyDrain, keyProbation)
		}
		n, ok := c.Int(key)
		if !ok || n < 0 || n > math.MaxInt32 {
			return nil, fmt.Errorf("%s must be a whole number of seconds, not %.40q", key, fmt.Sprint(c[key]))
		}
		secs[key] = int32(n)
	}
	options := NewDeployOptions(secs[keyDrain], secs[keyProbation])
	options.Ticket = c.String(keyTicket)
	if has(c, keyTicket) && (options.Ticket == "" || len(options.Ticket) > maxTicket) {
		return nil, fmt.Errorf("%s must be a text of 1 to %d bytes", keyTicket, maxTicket)
	}
	return options, nil
}
