package preflight

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

// zooKeeperPatience is how long the check waits for a connection.
const zooKeeperPatience = 5 * time.Second

func (c *check) zooKeeper(ctx context.Context) {
	config, err := coord.ConfigOf(c.settings, quiet)
	if err != nil {
		c.say(failed, c.review.Locate(err.Error()))
		return
	}
	config.Patience = min(config.Patience, zooKeeperPatience)

	// A client with a root would create it at its first write.
	whole := config
	whole.Root = ""
	tree := coord.Connect(whole)
	defer tree.Close()
	if _, err := tree.Session(ctx); !c.tried("connect to "+whole.String(), err) {
		return
	}
	root := cmp.Or(config.Root, "/")
	dirs, err := existingDirs(ctx, tree, root)
	if !c.tried("read under "+root, err) {
		return
	}
	c.zk = coord.Connect(config)
	if config.SASL != nil {
		own, err := c.zk.OwnACL(ctx)
		if err == nil {
			err = state.CheckSuperACL(c.settings, own)
		}
		if c.tried("log in by SASL", err) && c.settings.Private.String("storm.zookeeper.superACL") == "" {
			c.say(noted, "workers do not start without storm.zookeeper.superACL; set it to the daemons' identity, such as sasl:storm")
		}
	}
	if dirs[0] != root {
		c.say(noted, root+" does not exist, so no Storm cluster uses it yet; Nimbo will create it")
	}
	for i := 0; i < len(dirs) && err == nil; i++ {
		err = rehearseWrite(ctx, tree, dirs[i])
	}
	c.tried("write under "+dirs[0], err)
}

// existingDirs returns the root and then the directories below it that a Nimbus writes, as far as they exist. Without
// a root it returns the nearest parent.
func existingDirs(ctx context.Context, tree coord.Client, root string) ([]string, error) {
	var dirs []string
	for _, dir := range slices.Concat([]string{"/"}, state.Dirs) {
		dir = path.Join(root, dir)
		if _, err := tree.Get(ctx, dir); err == nil {
			dirs = append(dirs, dir)
		} else if !errors.Is(err, coord.ErrNoNode) {
			return nil, err
		}
	}
	for dir := root; dirs == nil; {
		dir = path.Dir(dir)
		// Nimbo needs no right to read a parent.
		if _, err := tree.Get(ctx, dir); err == nil || errors.Is(err, coord.ErrDenied) {
			dirs = []string{dir}
		} else if !errors.Is(err, coord.ErrNoNode) {
			return nil, err
		}
	}
	return dirs, nil
}

// rehearseWrite creates and deletes a node in a transaction whose last step must fail. ZooKeeper checks the rights
// to each step, and then applies none, so no version moves and no watch fires.
func rehearseWrite(ctx context.Context, tree coord.Client, dir string) error {
	node := path.Join(dir, "nimbo-check-"+rand.Text())
	ops := []coord.Op{coord.Create(node, nil), coord.Delete(node, coord.AnyVersion), coord.Check(node, 0)}
	err := tree.Multi(ctx, ops...)
	if refusal, ok := errors.AsType[*coord.OpError](err); ok {
		if refusal.Index == len(ops)-1 {
			return nil
		}
		refusal.Path = dir
	}
	return err
}
