package election

import (
	"context"

	"github.com/google/uuid"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// Seize takes the lead for a process that is no Nimbus, at once and until release is called or its session ends. It
// returns the condition for that process's writes. Nimbuses of any release queue behind it, and afterwards read
// ZooKeeper anew.
func Seize(ctx context.Context, zk coord.Client) (held coord.Op, release func(), err error) {
	if err := coord.MakeDirs(ctx, zk, wire.LatchDir); err != nil {
		return held, nil, err
	}
	// A hyphen sorts before the digits of every sequence number.
	own := latchPrefix(uuid.NewString()) + "-"
	path := wire.LatchDir + "/" + own
	if err := zk.Multi(ctx, coord.Create(path, nil).Ephemeral()); err != nil {
		return held, nil, err
	}
	held = coord.Check(path, 0)
	release = func() { _ = zk.Multi(context.WithoutCancel(ctx), coord.Delete(path, coord.AnyVersion)) } // or the session's end

	// Whoever was in the queue before may believe that it leads. Without its node it cannot write.
	queue, err := coord.Queue(ctx, zk, wire.LatchDir)
	for i := 0; err == nil && i < len(queue); i++ {
		if queue[i] != own {
			err = coord.DeleteTree(ctx, zk, wire.LatchDir+"/"+queue[i], held)
		}
	}
	if err != nil {
		release()
		return held, nil, err
	}
	return held, release, nil
}
