// Package migrate moves a cluster from a Java Nimbus to Nimbo and back.
//
// Topologies need no moving, since both keep them in the same ZooKeeper nodes. Blobs do, and Nimbo must not serve
// while a Java Nimbus has newer ones.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// What only a Java Nimbus keeps in ZooKeeper.
const (
	// keysDir has a node for each blob. At start-up a Java Nimbus deletes the blobs that have none.
	keysDir = "/blobstore"
	// countersDir has a number for each blob, which rises with each update.
	countersDir = "/blobstoremaxkeysequencenumber"
)

// ErrJava means that a Java Nimbus is live, so that the cluster's blobs are the ones that it has.
var ErrJava = errors.New("a Java Nimbus is running")

// nimbuses is who is live, by the names of their nodes.
type nimbuses struct {
	java, nimbos []string
	javaLeads    bool
}

func isJava(node string) bool { return !strings.Contains(node, wire.NimboMark) }

func readNimbuses(ctx context.Context, zk coord.Client) (n nimbuses, err error) {
	if err := zk.Sync(ctx); err != nil {
		return n, err
	}
	names, err := coord.List(ctx, zk, wire.NimbusesDir)
	if err != nil {
		return n, err
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		if isJava(name) {
			n.java = append(n.java, name)
		} else {
			n.nimbos = append(n.nimbos, strings.TrimPrefix(name, wire.NimboMark))
		}
	}
	queue, err := coord.Queue(ctx, zk, wire.LatchDir)
	n.javaLeads = len(queue) > 0 && isJava(queue[0])
	return n, err
}

func (n nimbuses) javaLive() bool { return len(n.java) > 0 || n.javaLeads }

// javaError is ErrJava with the hosts.
func (n nimbuses) javaError() error {
	if len(n.java) == 0 {
		return ErrJava
	}
	return fmt.Errorf("%w on %s", ErrJava, strings.Join(n.java, " and "))
}

// WatchJava runs beside a Nimbo that serves, until ctx ends or a Java Nimbus leads. One that merely follows does no harm
// yet, and stopping for it would hand the cluster to its stale blobs.
func WatchJava(ctx context.Context, zk coord.Client, log *slog.Logger) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var reported []string
	loop.Run(ctx, log, "looking out for a Java Nimbus", func(ctx context.Context) error {
		if err := coord.MakeDirs(ctx, zk, wire.LatchDir); err != nil {
			return err
		}
		changed, err := zk.WatchChildren(ctx, wire.LatchDir) // a Java Nimbus queues after it has registered
		if err != nil {
			return err
		}
		n, err := readNimbuses(ctx, zk)
		switch {
		case err != nil:
			return err
		case n.javaLeads:
			stop(n.javaError())
		case len(n.java) > 0 && !slices.Equal(n.java, reported):
			log.Error("stop the Java Nimbus, or it will take over with outdated blobs when no Nimbo is ahead of it", "nimbuses", n.java)
		}
		reported = n.java
		select {
		case <-changed:
		case <-ctx.Done():
		}
		return nil
	})
	if err := context.Cause(ctx); errors.Is(err, ErrJava) {
		return err
	}
	return nil
}
