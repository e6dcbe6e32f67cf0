// Package api answers Storm's Thrift calls, and Nimbo's own.
//
// A table has a row for each call, and the dispatcher identifies, authorizes, measures and logs by it. Handlers only
// translate. They have no fields, and reach the rest of Nimbo only through the call that the dispatcher hands them once
// it is authorized.
package api

import (
	"context"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/election"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/report"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/status"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	blobsync "github.com/nimbo-project/nimbo/sync"
	"github.com/nimbo-project/nimbo/upload"
)

// Service is what the calls are answered from.
type Service struct {
	Settings    *conf.Settings
	Store       *blobstore.Store
	Mirror      *blobsync.Mirror
	Transfers   *upload.Transfers
	State       *state.State
	Definitions *stored.Definitions
	Guard       stored.Guard
	Role        *leader.Role
	Registry    *election.Registry
	Policy      *auth.Policy
	Pools       *leader.Pools
	AccessLog   *AccessLog
	Metrics     *metrics.Nimbus
	Started     time.Time
	// Status reads the state of the Nimbuses and the store.
	Status func(context.Context) (*status.Status, error)
	// Await returns once this Nimbus may answer calls, or with why it may not.
	Await func(context.Context) error

	kept report.Summaries
}

// handlers implements wire.Nimbo.
type handlers struct{}

// Processor returns what an rpc.Server runs.
func (s *Service) Processor() thrift.TProcessor {
	return thrift.WrapProcessor(wire.NewNimboProcessor(handlers{}), s.receive)
}
