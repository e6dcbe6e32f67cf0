// Package handover tells whether a Java Nimbus or Nimbo has the current version of a cluster's blobs. Start-up, import and
// export all depend on the answer.
//
// Topologies do not have to be moved, since both kinds of Nimbus keep them in the same ZooKeeper nodes. Blobs do, and
// Nimbo must not serve while a Java Nimbus has newer ones.
package handover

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
	// KeysDir has a node for each blob. At start-up a Java Nimbus deletes the blobs that have none.
	KeysDir = "/blobstore"
	// CountersDir has a number for each blob, which rises with each update.
	CountersDir = "/blobstoremaxkeysequencenumber"
)

// ErrJava means that a Java Nimbus is live, so that the cluster's blobs are the ones that it has.
var ErrJava = errors.New("a Java Nimbus is running")

// nimbuses is who is live, by the names of their nodes.
type nimbuses struct {
	java, Nimbos []string
	javaLeads    bool
}

// IsJava reports whether a node under /nimbuses or /leader-lock is a Java Nimbus's.
func IsJava(node string) bool { return !strings.Contains(node, wire.NimboMark) }

func readNimbuses(ctx context.Context, zk coord.Client) (n nimbuses, err error) {
	if err := zk.Sync(ctx); err != nil {
		return n, err
	}
	names, err := coord.List(ctx, zk, wire.NimbusesDir)
	if err != nil {
		return n, err
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		if IsJava(name) {
			n.java = append(n.java, name)
		} else {
			n.Nimbos = append(n.Nimbos, strings.TrimPrefix(name, wire.NimboMark))
		}
	}
	queue, err := coord.Queue(ctx, zk, wire.LatchDir)
	n.javaLeads = len(queue) > 0 && IsJava(queue[0])
	return n, err
}

// JavaLive reports whether a Java Nimbus leads or follows.
func (n nimbuses) JavaLive() bool { return len(n.java) > 0 || n.javaLeads }

// JavaError is ErrJava with the hosts.
func (n nimbuses) JavaError() error {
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
			stop(n.JavaError())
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
