package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// The errors of a Client match these with [errors.Is]. Any call can fail with ErrDenied or ErrUnavailable.
var (
	// ErrNotFound means that no blob has the key.
	ErrNotFound = errors.New("no such blob")
	// ErrExists means that a blob has the key already.
	ErrExists = errors.New("the blob already exists")
	// ErrInUse refuses to delete a blob that a topology needs.
	ErrInUse = errors.New("a topology is using the blob")
	// ErrChanged means that a download lost its Nimbus, and cannot resume because the blob has been updated.
	ErrChanged = errors.New("the blob changed while the download was interrupted")
	// ErrNotAlive means that no topology has the name.
	ErrNotAlive = errors.New("no such topology is running")
	// ErrDenied means that the SASL login was refused, or that the caller lacks a right.
	ErrDenied = errors.New("access denied")
	// ErrUnavailable means that no leader could be found or kept for long enough.
	ErrUnavailable = errors.New("cannot reach the leading Nimbus")
	// ErrUnconfirmed means that a change which is not safe to repeat was sent, and that either no answer came or Nimbo
	// could not vouch for the outcome. It also means that a deploy's record vanished before its end was seen.
	ErrUnconfirmed = errors.New("the change may or may not have been made")
	// ErrDeployFailed means that a deploy was rolled back, or was ended by a kill.
	ErrDeployFailed = errors.New("it was called off")
)

var (
	errNoResult  = errors.New("the server's reply holds no result")
	errNoTLSPort = errors.New("has no TLS port")
)

// final marks an error that ends an operation as it is, without another attempt.
type final struct{ error }

// unconfirmed makes an error final if the call may have taken effect all the same: the connection was lost, or Nimbo
// says so. Storm's interface has no exception for that, so only the words tell.
func unconfirmed(err error) error {
	switch cause := undeclared(err); {
	case errors.Is(err, rpc.ErrBroken):
		return final{fmt.Errorf("%w: %w", ErrUnconfirmed, err)}
	case strings.Contains(cause, "the outcome of the write is unknown"), strings.Contains(cause, "not known to be durable"):
		return final{fmt.Errorf("%w: %s", ErrUnconfirmed, cause)}
	}
	return err
}

// unfinished explains a failed finishBlobUpload. Nimbo reserves no key during an upload, so the key can turn out to be
// taken or gone, for which that call has no exception either.
func unfinished(err error) error {
	switch cause := undeclared(err); {
	case strings.HasPrefix(cause, "the blob exists"):
		return ErrExists
	case strings.HasPrefix(cause, "no such blob"):
		return ErrNotFound
	}
	return unconfirmed(err)
}

// undeclared returns the cause of a server's error that the call does not declare, and "" for any other.
func undeclared(err error) string {
	if e, ok := errors.AsType[thrift.TApplicationException](err); ok {
		return describe(e)
	}
	return ""
}

// leaderLost reports whether asking the leader afresh could mend err.
func leaderLost(err error) bool {
	if e, ok := errors.AsType[thrift.TApplicationException](err); ok {
		return strings.Contains(e.Error(), "is not the leader") || strings.Contains(e.Error(), "not a leader")
	}
	_, search := errors.AsType[*searchError](err)
	return search || errors.Is(err, rpc.ErrBroken)
}

func unknownMethod(err error) bool {
	e, ok := errors.AsType[thrift.TApplicationException](err)
	return ok && e.TypeId() == thrift.UNKNOWN_METHOD
}

// mismatched reports whether err shows that the client's settings do not fit the server, so that waiting is in vain.
func mismatched(err error) bool {
	_, unresolved := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	e, refused := errors.AsType[thrift.TApplicationException](err)
	return unresolved || untrusted || refused && e.TypeId() == thrift.PROTOCOL_ERROR || unknownMethod(err) || errors.Is(err, errNoTLSPort)
}

// translate turns an error of the wire into one of this package.
func translate(err error) error {
	if leaderLost(err) {
		return fmt.Errorf("%w: %s", ErrUnavailable, describe(err))
	}
	if errors.Is(err, rpc.ErrLogin) {
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	switch e := err.(type) { //nolint:errorlint // The generated client returns exceptions bare.
	case *wire.KeyNotFoundException:
		return ErrNotFound
	case *wire.KeyAlreadyExistsException:
		return ErrExists
	case *wire.NotAliveException:
		return ErrNotAlive
	case *wire.InvalidTopologyException:
		return errors.New(e.Msg)
	case *wire.IllegalStateException:
		return fmt.Errorf("%w: %s", ErrInUse, e.Msg)
	case *wire.AuthorizationException:
		return fmt.Errorf("%w: %s", ErrDenied, e.Msg)
	case thrift.TApplicationException:
		return errors.New(describe(e))
	}
	return err
}

// describe gives the cause of err without the layers around it.
func describe(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "timed out"
	}
	if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "dial" {
		return strings.TrimPrefix(e.Err.Error(), "connect: ")
	}
	call, internal := strings.CutPrefix(err.Error(), "Internal error processing ")
	if !internal {
		return err.Error()
	}
	if _, cause, ok := strings.Cut(call, ": "); ok {
		return cause
	}
	return call + " failed; the cause is in the Nimbus log" // Java tells no more
}

// about says what a failed operation was about.
func about(action, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", action, name, err)
}
