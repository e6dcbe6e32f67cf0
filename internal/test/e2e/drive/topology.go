package drive

import (
	"errors"
	"slices"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// WordCount returns a topology of shell components, which needs no Java to submit: a spout "words" with one task, and
// a bolt "count" with two executors and four tasks.
func WordCount() *wire.StormTopology {
	count := common(2, `{"topology.tasks":4}`)
	count.Inputs[&wire.GlobalStreamId{ComponentId: "words", StreamId: "default"}] = &wire.Grouping{Fields: []string{"word"}}
	return &wire.StormTopology{
		Spouts:      map[string]*wire.SpoutSpec{"words": {SpoutObject: shell("words.py"), Common: common(1, "{}")}},
		Bolts:       map[string]*wire.Bolt{"count": {BoltObject: shell("count.py"), Common: count}},
		StateSpouts: map[string]*wire.StateSpoutSpec{},
	}
}

func shell(script string) *wire.ComponentObject {
	return &wire.ComponentObject{Shell: &wire.ShellComponent{ExecutionCommand: "python3", Script: script}}
}

func common(executors int32, conf string) *wire.ComponentCommon {
	return &wire.ComponentCommon{
		Inputs:          map[*wire.GlobalStreamId]*wire.Grouping{},
		Streams:         map[string]*wire.StreamInfo{"default": {OutputFields: []string{"word"}}},
		ParallelismHint: &executors,
		JSONConf:        &conf,
	}
}

// TopologyKeys returns the keys of a topology's three blobs, sorted.
func TopologyKeys(id string) []string { return []string{CodeKey(id), ConfKey(id), JarKey(id)} }

// CodeKey is the key under which supervisors look for a topology's code.
func CodeKey(id string) string { return id + "-stormcode.ser" }

// ConfKey is the key under which supervisors look for a topology's conf.
func ConfKey(id string) string { return id + "-stormconf.ser" }

// JarKey is the key under which supervisors look for a topology's jar.
func JarKey(id string) string { return id + "-stormjar.jar" }

// PutJar uploads a jar to the inbox, and returns its location.
func (c *Client) PutJar(data []byte) string {
	c.t.Helper()
	location, err := c.BeginFileUpload(c.ctx())
	Must(c.t, err)
	for chunk := range slices.Chunk(data, Chunk) {
		Must(c.t, c.UploadChunk(c.ctx(), location, chunk))
	}
	Must(c.t, c.FinishFileUpload(c.ctx(), location))
	return location
}

// Submit submits WordCount with a few bytes for a jar, and returns its id.
func (c *Client) Submit(name, confJSON string) string {
	c.t.Helper()
	return c.SubmitJar(name, c.PutJar([]byte("the jar of "+name)), confJSON)
}

// SubmitJar submits WordCount with a jar that is in the inbox, and returns its id.
func (c *Client) SubmitJar(name, location, confJSON string) string {
	c.t.Helper()
	Must(c.t, c.SubmitTopology(c.ctx(), name, location, confJSON, WordCount()))
	summary, err := c.GetTopologySummaryByName(c.ctx(), name)
	Must(c.t, err)
	return summary.ID
}

// Status returns a topology's status, such as ACTIVE, or "" if there is none of that name.
func (c *Client) Status(name string) string {
	c.t.Helper()
	summary, err := c.GetTopologySummaryByName(c.ctx(), name)
	if errors.As(err, new(*wire.NotAliveException)) {
		return ""
	}
	Must(c.t, err)
	return summary.Status
}

// KillAfter kills a topology, to be removed after the wait.
func (c *Client) KillAfter(name string, waitSecs int32) {
	c.t.Helper()
	Must(c.t, c.KillTopologyWithOpts(c.ctx(), name, &wire.KillOptions{WaitSecs: &waitSecs}))
}

// Kill kills a topology and waits until it is gone.
func (c *Client) Kill(name string) {
	c.t.Helper()
	c.KillAfter(name, 0)
	c.AwaitStatus(name, "")
}

// AwaitStatus waits until Status returns status.
func (c *Client) AwaitStatus(name, status string) {
	c.t.Helper()
	testbed.Eventually(c.t, Patience, name+` to have the status "`+status+`"`, func() bool { return c.Status(name) == status })
}
