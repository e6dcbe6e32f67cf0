package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// A laptop has the cluster's storm.yaml, and either no credentials for the bucket or no way to ZooKeeper.
func TestUndoWithoutAccessToTheStore(t *testing.T) {
	t.Parallel()
	n, c := drive.NewCluster(t).Leader()
	c.Put("k", []byte("one"))
	c.Update("k", []byte("two"))
	env := n.Env
	noZooKeeper := fmt.Sprint(" -c storm.zookeeper.connection.timeout=100 -c storm.zookeeper.port=", testbed.FreePort(t))
	for i, laptop := range []struct {
		flags string
		env   []string
	}{
		{env: []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}},
		{env: []string{"AWS_SECRET_ACCESS_KEY=wrong"}},
		{flags: noZooKeeper},
	} {
		n.Env = slices.Concat(env, laptop.env)
		drive.Mentions(t, n.Run("status"+laptop.flags).Stdout, n.Addr, "leader")
		n.Run("blobstore restore k" + laptop.flags)
		drive.Equal(t, "the content", string(c.Get("k")), []string{"one", "two"}[i%2])
		drive.Equal(t, "revisions", strings.Count(n.Run("blobstore history k"+laptop.flags).Stdout, "\n1."), 3+i)
	}
}
