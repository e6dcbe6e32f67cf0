package api

import (
	"errors"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/leader"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
	"github.com/nimbo-project/nimbo/upload"
)

// exception returns what Storm declares for the call's error. The generated code does not look inside wrapped errors.
func (r *request) exception() error {
	err := r.err
	if err == nil || r.row.has(throwsNothing) {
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
		return &wire.NotAliveException{Msg: r.subject}
	case errors.As(err, new(*leader.AlreadyAliveError)):
		return &wire.AlreadyAliveException{Msg: err.Error()}
	case errors.Is(err, stored.ErrInUse):
		return &wire.IllegalStateException{Msg: err.Error()}
	case r.row.about != blobKey || r.row.has(throwsNoKeyErrors):
	case errors.Is(err, blobstore.ErrNotFound):
		return &wire.KeyNotFoundException{Msg: r.subject}
	case errors.Is(err, blobstore.ErrExists):
		return &wire.KeyAlreadyExistsException{Msg: r.subject}
	}
	return err
}

// outcome sorts a finished call for the metrics.
func (r *request) outcome() metrics.Outcome {
	if r.err == nil {
		return metrics.OK
	}
	thrown, ok := errors.AsType[thrift.TException](r.exception())
	switch {
	case errors.Is(r.err, auth.ErrDenied):
		return metrics.Denied
	case ok && thrown.TExceptionType() == thrift.TExceptionTypeCompiled, errors.Is(r.err, leader.ErrNotLeader):
		return metrics.Rejected
	}
	return metrics.Failed
}
