package client

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.MainIsolated(m) }

func TestAgainstJavaNimbus(t *testing.T) {
	storm := testbed.Storm(t)
	nimbus := storm.Nimbus(t, testbed.Settings(t, testbed.ZooKeeper(t), nil))
	ctx, content := t.Context(), random(3<<20)
	c, err := Dial(ctx, Config{Seeds: []string{nimbus.Addr}})
	check(t, err)
	defer c.Close()

	check(t, c.Create(ctx, "k", bytes.NewReader(nil), CreateOptions{ReplicationFactor: 2}))
	wantError(t, c.Create(ctx, "k", bytes.NewReader(nil), CreateOptions{}), ErrExists, "")
	check(t, c.Update(ctx, "k", bytes.NewReader(content)))
	var got bytes.Buffer
	_, err = c.Download(ctx, "k", &got)
	check(t, err)
	wantBytes(t, got.Bytes(), content)

	check(t, c.SetACL(ctx, "k", ACL{{User: "alice", Rights: Read}}))
	if info, err := c.Stat(ctx, "k"); err != nil || info.ACL.String() != "u:alice:r--,o::rwa" || info.ReplicationFactor != 2 {
		t.Errorf("Stat = %+v, %v", info, err)
	}
	if copies, err := c.Replication(ctx, "k"); err != nil || copies != 1 {
		t.Errorf("Replication = %d, %v", copies, err)
	}
	if keys, err := c.List(ctx); err != nil || !slices.Equal(keys, []string{"k"}) {
		t.Errorf("List = %v, %v", keys, err)
	}
	check(t, c.Delete(ctx, "k"))
	_, err = c.Download(ctx, "k", io.Discard)
	wantError(t, err, ErrNotFound, "")

	if topologies, err := c.Topologies(ctx); err != nil || len(topologies) != 0 {
		t.Errorf("Topologies = %v, %v", topologies, err)
	}
	wantError(t, c.Kill(ctx, "none", 0), ErrNotAlive, "")

	topology := storm.NewTopology(t, "words")
	storm.MustRun(t, nimbus.Settings, topology.JarArgs()...)
	controlTopology(t, c, topology.Name, RebalanceOptions{Workers: 1, Conf: map[string]any{"topology.debug": true}})
	wantError(t, c.Rebalance(ctx, topology.Name, 0, RebalanceOptions{Executors: map[string]int{"nope": 1}}), nil, "nope")
}

func TestAgainstJavaNimbusOfStorm1(t *testing.T) {
	storm := testbed.Storm1(t)
	nimbus := storm.Nimbus(t, testbed.Settings(t, testbed.ZooKeeper(t), nil))
	c, err := Dial(t.Context(), Config{Seeds: []string{nimbus.Addr}})
	check(t, err)
	defer c.Close()

	topology := storm.NewTopology(t, "words")
	storm.MustRun(t, nimbus.Settings, topology.JarArgs()...)
	controlTopology(t, c, topology.Name, RebalanceOptions{Workers: 1, Executors: map[string]int{"sink": 4}})
	wantError(t, c.UploadCredentials(t.Context(), topology.Name, "alice", map[string]string{"k": "v"}), nil, "cannot check")
}

func controlTopology(t *testing.T, c *Client, name string, rebalance RebalanceOptions) {
	ctx := t.Context()
	wantStatus := func(want string) {
		t.Helper()
		if topologies, err := c.Topologies(ctx); err != nil || len(topologies) != 1 || topologies[0].Status != want {
			t.Fatalf("Topologies = %v, %v; want one that is %s", topologies, err, want)
		}
	}
	check(t, c.Deactivate(ctx, name))
	wantStatus("INACTIVE")
	check(t, c.Activate(ctx, name))
	wantStatus("ACTIVE")
	check(t, c.SetLogLevels(ctx, name, map[string]LogLevel{"ROOT": {"debug", time.Minute}, "other": {}}))
	check(t, c.UploadCredentials(ctx, name, "", map[string]string{"token": "secret"}))
	if texts, err := c.LastErrors(ctx, name); err != nil || len(texts) != 0 {
		t.Errorf("LastErrors = %v, %v", texts, err)
	}
	_, err := c.Components(ctx, "none")
	wantError(t, err, ErrNotAlive, "")
	check(t, c.Rebalance(ctx, name, time.Hour, rebalance))
	wantStatus("REBALANCING")
}
