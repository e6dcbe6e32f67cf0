package preflight

import (
	"context"
	"errors"
	"net/url"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/handover"
)

func (c *check) bucket(ctx context.Context) {
	before := c.failures
	store, err := blobstore.Open(c.settings, c.zk, quiet)
	if !c.tried("accept the settings for "+c.settings.Store.URL, err) {
		return
	}
	if u, err := url.Parse(c.settings.Store.URL); err == nil && u.Scheme == "file" {
		c.tried("write to "+u.Path, writable(u.Path))
	}
	store.Probe(ctx, func(request string, err error) { c.tried(request, err) })
	if c.failures > before {
		c.say(skipped, "any request that is not listed; check again afterwards")
	} else if c.zk != nil {
		c.store = store
	}
}

func (c *check) pairing(ctx context.Context) {
	if c.store == nil {
		c.say(skipped, "needs both ZooKeeper and the bucket")
		return
	}
	switch id, err := c.store.Identify(ctx); {
	case err != nil:
		c.tried("compare the bucket with ZooKeeper", err)
	case id == "":
		c.say(passed, "the bucket and ZooKeeper are both new, so Nimbo will make them a pair")
	default:
		c.say(passed, "the bucket and ZooKeeper are a pair, and hold store "+id)
	}
}

// handover fails nothing, since the check comes before the import.
func (c *check) handover(ctx context.Context) {
	if c.store == nil {
		c.say(skipped, "needs both ZooKeeper and the bucket")
		return
	}
	switch err := handover.Check(ctx, c.store, c.zk); {
	case errors.Is(err, handover.ErrJava):
		c.say(noted, err.Error()+"; Nimbo will wait until it is stopped, and needs `nimbo blobstore import`")
	case errors.Is(err, handover.ErrNotImported):
		c.say(noted, err.Error())
	default:
		c.tried("none is running, and none has blobs to import", err)
	}
}
