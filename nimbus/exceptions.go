package nimbus

import (
	"errors"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
	"github.com/nimbo-project/nimbo/upload"
)

// throwNothing has the calls that declare no exception. Their errors go out as plain text.
var throwNothing = setOf("setLogConfig", "getLogConfig", "setWorkerProfiler", "getComponentPendingProfileActions",
	"processWorkerMetrics", "listBlobs", "createStateInZookeeper")

// exception returns what Storm declares for the call's error. The generated code does not look inside wrapped errors.
func exception(c *call) error {
	err := c.err
	if err == nil || throwNothing[c.method] {
		return err
	}
	if invalid, ok := errors.AsType[*topology.InvalidError](err); ok {
		return &wire.InvalidTopologyException{Msg: invalid.Msg}
	}
	switch {
	case errors.Is(err, auth.ErrDenied), errors.Is(err, blobstore.ErrBadACL):
		return &wire.AuthorizationException{Msg: err.Error()}
	case errors.Is(err, upload.ErrUnknownJar):
		return &wire.InvalidTopologyException{Msg: err.Error()}
	case topology.IsNotAlive(err):
		return &wire.NotAliveException{Msg: c.subject}
	case errors.As(err, new(*leader.AlreadyAliveError)):
		return &wire.AlreadyAliveException{Msg: err.Error()}
	case errors.Is(err, errInUse):
		return &wire.IllegalStateException{Msg: err.Error()}
	case !c.keyed:
	case errors.Is(err, blobstore.ErrNotFound):
		return &wire.KeyNotFoundException{Msg: c.subject}
	case errors.Is(err, blobstore.ErrExists):
		return &wire.KeyAlreadyExistsException{Msg: c.subject}
	}
	return err
}

// outcomeOf sorts a finished call for the metrics.
func outcomeOf(c *call) metrics.Outcome {
	if c.err == nil {
		return metrics.OK
	}
	thrown, ok := errors.AsType[thrift.TException](exception(c))
	switch {
	case errors.Is(c.err, auth.ErrDenied):
		return metrics.Denied
	case ok && thrown.TExceptionType() == thrift.TExceptionTypeCompiled, errors.Is(c.err, leader.ErrNotLeader):
		return metrics.Rejected
	}
	return metrics.Failed
}
