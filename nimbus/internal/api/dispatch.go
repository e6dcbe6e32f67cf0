package api

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// request is a call that has not been authorized yet.
type request struct {
	service *Service
	method  string
	row     row
	caller  auth.Caller
	refused error  // why the caller is not to be believed
	subject string // the key, name or id that it is about
	err     error
}

type requestKey struct{}

// call is an authorized request.
type call struct {
	*Service
	// ctx acts for the caller on blobs.
	ctx    context.Context
	caller auth.Caller
	// term is nil on a follower, which leaderOnly rules out.
	term *leader.Term
	// topology is the very one that the caller was authorized for, if the call is about one.
	topology *topology.Topology
	// reports reads what workers write, within a budget.
	reports *state.Reports
	// subject may be set by a handler that knows better, for the access log.
	subject *string
}

// receive identifies the caller before a method's arguments are read, and measures and logs the call afterwards.
func (s *Service) receive(method string, next thrift.TProcessorFunction) thrift.TProcessorFunction {
	measured := s.Metrics.Method(method)
	row := table[method]
	return thrift.WrappedTProcessorFunction{
		Wrapped: func(ctx context.Context, sequence int32, in, out thrift.TProtocol) (bool, thrift.TException) {
			began := time.Now()
			outcome := metrics.Failed // which stands if the handler panics
			defer func() { measured.Called(began, outcome) }()
			r := &request{service: s, method: method, row: row}
			r.caller, r.refused = s.Policy.Identify(ctx, rpc.Caller(ctx), rpc.Peer(ctx))
			ok, err := next.Process(context.WithValue(ctx, requestKey{}, r), sequence, in, out)
			if r.err == nil && err != nil {
				r.err = err
			}
			outcome = r.outcome()
			s.Metrics.Limits.Refused(r.err)
			s.AccessLog.record(ctx, r)
			return ok, err
		},
	}
}

// answer runs a handler if the call's row admits the caller, and translates its error.
func answer[T any](ctx context.Context, subject string, handle func(*call) (T, error)) (result T, err error) {
	r := ctx.Value(requestKey{}).(*request)
	r.subject = subject
	c, err := r.admit(ctx)
	if err == nil {
		c.reports = c.State.Reports()
		defer c.reports.Close()
		result, err = handle(c)
		err = c.Role.Explain(ctx, err)
	}
	r.err = err
	return result, r.exception()
}

// answerJSON is answer for one of Nimbo's own calls.
func answerJSON[T any](ctx context.Context, subject string, handle func(*call) (T, error)) (string, error) {
	return answer(ctx, subject, func(c *call) (string, error) {
		result, err := handle(c)
		if err != nil {
			return "", err
		}
		data, err := json.Marshal(result)
		return string(data), err
	})
}

// do is answer for a call with no result.
func do(ctx context.Context, subject string, handle func(*call) error) error {
	_, err := answer(ctx, subject, func(c *call) (struct{}, error) { return struct{}{}, handle(c) })
	return err
}

// admit denies a caller before it reports any other failure, so that errors tell an outsider nothing.
func (r *request) admit(ctx context.Context) (*call, error) {
	if r.refused != nil {
		return nil, r.refused
	}
	s := r.service
	if err := s.Await(ctx); err != nil {
		return nil, err
	}
	c := &call{Service: s, ctx: blobstore.As(ctx, r.caller.OnBlobs()), caller: r.caller, term: s.Role.Term(), subject: &r.subject}
	var err error
	if r.row.about != other {
		err = r.find(c)
	}
	if denied := s.Policy.Authorize(ctx, r.caller, r.method, r.row.who, c.topology); denied != nil {
		if r.row.about != other && r.row.about != blobKey { // in the same words whether or not the topology exists
			denied = fmt.Errorf("%w: %s may not call %s on topology %.300s", auth.ErrDenied, r.caller, r.method, r.subject)
		}
		return nil, denied
	}
	switch {
	case err != nil:
	case r.row.has(needsBlobs):
		err = c.topology.Defined()
	case r.row.has(leaderOnly) && c.term == nil:
		c.term, err = s.Role.Await(ctx)
	}
	return c, err
}

// find checks the call's subject, and looks it up if it is a topology.
func (r *request) find(c *call) (err error) {
	switch r.row.about {
	case blobKey:
		return blobstore.CheckKey(r.subject)
	case workerOf:
		if c.term != nil {
			c.topology, _ = c.term.Topologies.ByID(c.ctx, r.subject)
		}
		return nil
	}
	source := c.Role.Topologies()
	if r.row.has(leaderOnly) {
		if c.term, err = c.Role.Await(c.ctx); err != nil {
			return err
		}
		source = c.term.Topologies
	}
	lookUp := source.ByID
	if r.row.about == topologyName {
		lookUp = source.ByName
	}
	c.topology, err = lookUp(c.ctx, r.subject)
	// A summary tells nothing that an update of the blobs could change at once.
	if err == nil && c.term != nil && r.row.who != auth.ClusterUsers {
		c.term.Follower.Refresh(c.ctx, c.topology)
		c.topology, err = lookUp(c.ctx, r.subject) // meanwhile a deploy may have given the name to another
	}
	return err
}
