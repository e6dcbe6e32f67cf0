package nimbus

import (
	"context"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// Every handler goes through serve or serveOn, which authorize the call and translate its error.

// call is what is known of the call that a context belongs to.
type call struct {
	method  string
	caller  auth.Caller
	refused error  // why the caller is not to be believed
	subject string // the key, name or id that the call is about
	keyed   bool   // the subject is a key, and the call declares exceptions for it
	err     error
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// gate identifies the caller before a handler runs, and measures and logs the call afterwards.
func (s *service) gate(method string, next thrift.TProcessorFunction) thrift.TProcessorFunction {
	measured := s.Metrics.Method(method)
	return thrift.WrappedTProcessorFunction{
		Wrapped: func(ctx context.Context, sequence int32, in, out thrift.TProtocol) (bool, thrift.TException) {
			began, outcome := time.Now(), metrics.Failed // which stands if the handler panics
			defer func() { measured.Called(began, outcome) }()
			c := &call{method: method}
			c.caller, c.refused = s.policy.Identify(ctx, rpc.Caller(ctx), rpc.Peer(ctx))
			ctx = blobstore.As(context.WithValue(ctx, callKey{}, c), s.policy.OnBlobs(ctx, c.caller))
			ok, err := next.Process(ctx, sequence, in, out)
			if c.err == nil && err != nil {
				c.err = err
			}
			outcome = outcomeOf(c)
			s.access.record(ctx, c)
			return ok, err
		},
	}
}

// serve runs the handler of a call that is about no topology.
func serve[T any](ctx context.Context, s *service, subject string, handle func() (T, error)) (T, error) {
	return serveOn(ctx, s, nil, subject, func(*topology.Topology) (T, error) { return handle() })
}

// A lookup finds the topology that a call is about.
type lookup func(topology.Source, context.Context, string) (*topology.Topology, error)

var byID, byName lookup = topology.Source.ByID, topology.Source.ByName

// serveOn runs a handler on the topology that find returns for the subject.
func serveOn[T any](ctx context.Context, s *service, find lookup, subject string, handle func(*topology.Topology) (T, error)) (result T, err error) {
	c := callOf(ctx)
	c.subject = subject
	var t *topology.Topology
	if t, c.err = s.admit(ctx, c, find); c.err == nil {
		result, c.err = handle(t)
	}
	return result, exception(c)
}

func (s *service) admit(ctx context.Context, c *call, find lookup) (t *topology.Topology, err error) {
	if c.refused != nil {
		return nil, c.refused
	}
	if find != nil {
		t, err = find(s.source(), ctx, c.subject)
	}
	if denied := s.policy.Authorize(ctx, c.caller, c.method, t); denied != nil {
		return nil, denied
	}
	return t, err
}

// serveDefined is serveOn for a call that needs the topology's blobs.
func serveDefined[T any](ctx context.Context, s *service, id string, handle func(*topology.Topology) (T, error)) (T, error) {
	return serveOn(ctx, s, byID, id, func(t *topology.Topology) (result T, err error) {
		if err := t.Defined(); err != nil {
			return result, err
		}
		return handle(t)
	})
}

// do is serve for a call with no result.
func (s *service) do(ctx context.Context, subject string, handle func() error) error {
	_, err := serve(ctx, s, subject, func() (struct{}, error) { return struct{}{}, handle() })
	return err
}

// change has the leader change the very topology that the caller was authorized for.
func (s *service) change(ctx context.Context, find lookup, subject string, change func(term *leader.Term, id string) error) error {
	var term *leader.Term
	onLeader := func(_ topology.Source, ctx context.Context, subject string) (_ *topology.Topology, err error) {
		if term, err = s.leading(ctx); err != nil {
			return nil, err
		}
		return find(term, ctx, subject)
	}
	_, err := serveOn(ctx, s, onLeader, subject, func(t *topology.Topology) (struct{}, error) {
		return struct{}{}, s.explain(ctx, change(term, t.ID))
	})
	return err
}

func setOf(methods ...string) map[string]bool {
	set := map[string]bool{}
	for _, method := range methods {
		set[method] = true
	}
	return set
}
