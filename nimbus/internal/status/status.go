// Package status describes a cluster from what ZooKeeper and the bucket hold, so it needs no Nimbus to be up.
package status

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"strconv"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/nimbus/internal/election"
	"github.com/nimbo-project/nimbo/nimbus/internal/recovery"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	blobsync "github.com/nimbo-project/nimbo/sync"
)

// Status is the state of a cluster's Nimbuses and of their store.
type Status struct {
	Store    blobstore.Status `json:"store"`
	Nimbuses []Peer           `json:"nimbuses"`
	// Topologies has those that are missing or lack blobs. They are not looked for while the store has a problem, and
	// Unchecked says why if looking failed.
	Topologies []recovery.Finding `json:"topologies"`
	Unchecked  string             `json:"unchecked,omitempty"`
}

// Peer is one live Nimbus.
type Peer struct {
	Address    string `json:"address"`
	Leader     bool   `json:"leader"`
	UptimeSecs int    `json:"uptime_secs"`
	// Mirror is nil until the Nimbus has compared its disk with the store.
	Mirror *blobsync.Member `json:"mirror"`
}

// Read changes nothing.
func Read(ctx context.Context, store *blobstore.Store, zk coord.Client, manifests *stored.Manifests) (*Status, error) {
	quiet := slog.New(slog.DiscardHandler)
	nimbuses, err := election.NewRegistry(zk, nil, nil, quiet).Nimbuses(ctx)
	if err != nil {
		return nil, err
	}
	members, err := blobsync.Members(ctx, zk)
	if err != nil {
		return nil, err
	}
	status := &Status{Store: store.Status(ctx), Nimbuses: []Peer{}, Topologies: []recovery.Finding{}}
	if status.Store.Problem == "" {
		if findings, err := recovery.Inspect(ctx, store, state.New(zk, quiet), manifests); err == nil {
			status.Topologies = findings
		} else {
			status.Unchecked = err.Error()
		}
	}
	for _, n := range nimbuses {
		peer := Peer{Address: net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port))), Leader: n.IsLeader, UptimeSecs: int(n.UptimeSecs)}
		if i := slices.IndexFunc(members, func(m blobsync.Member) bool { return m.Address == peer.Address }); i >= 0 {
			peer.Mirror = &members[i]
		}
		status.Nimbuses = append(status.Nimbuses, peer)
	}
	return status, nil
}
