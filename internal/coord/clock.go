package coord

import (
	"context"
	"time"
)

// Now returns the time by the clock that Node.Modified goes by. ZooKeeper tells it only by stamping a write, so Now
// writes to a node, which must exist and hold no data.
func Now(ctx context.Context, c Client, path string) (time.Time, error) {
	if err := c.Multi(ctx, Set(path, nil, AnyVersion)); err != nil {
		return time.Time{}, err
	}
	node, err := c.Get(ctx, path)
	return node.Modified, err
}
