package client

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/nimbo-project/nimbo/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestAgainstJavaNimbus(t *testing.T) {
	nimbus := testbed.Storm(t).Nimbus(t, testbed.Settings(t, testbed.ZooKeeper(t), nil))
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
}
