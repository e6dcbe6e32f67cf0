package coord

import (
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"
)

var (
	// errIgnored is an ErrUnavailable whose outcome is known: the server has said that it did nothing.
	errIgnored = fmt.Errorf("%w: it ignored the request", ErrUnavailable)
	errRefused = errors.New("ZooKeeper refused the request")
)

// refusals has, by ZooKeeper's code, the definite answers for which the library has no error of its own.
var refusals = map[int]error{
	-6:   fmt.Errorf("%w, which it does not implement", errRefused),
	-119: fmt.Errorf("%w, as the server is read-only", errIgnored),
	-120: fmt.Errorf("%w: a local session cannot own an ephemeral node; set localSessionsUpgradingEnabled there", errRefused),
	-124: fmt.Errorf("%w: it enforces an authentication scheme (enforce.auth.schemes) that this client has not used", errRefused),
	-125: ErrQuota,
	-127: fmt.Errorf("%w, as the server is overloaded (zookeeper.throttled_op_wait_time)", errIgnored),
}

// translate turns the library's errors into ours. One that does not say what became of the request is ErrUnavailable.
func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, zk.ErrNoNode):
		return ErrNoNode
	case errors.Is(err, zk.ErrNodeExists):
		return ErrExists
	case errors.Is(err, zk.ErrBadVersion):
		return ErrVersion
	case errors.Is(err, zk.ErrNotEmpty):
		return ErrNotEmpty
	case errors.Is(err, zk.ErrNoChildrenForEphemerals):
		return errEphemeralParent
	case errors.Is(err, zk.ErrNoAuth):
		return ErrDenied
	case errors.Is(err, zk.ErrInvalidACL):
		return errBadACL
	case errors.Is(err, zk.ErrBadArguments):
		return fmt.Errorf("%w: %w", errRefused, err)
	case errors.Is(err, zk.ErrSessionMoved):
		return fmt.Errorf("%w, as the session has moved to another server", errIgnored)
	}
	var code int // which the library gives only as text
	if _, scanErr := fmt.Sscanf(err.Error(), "unknown error: %d", &code); scanErr == nil && refusals[code] != nil {
		return refusals[code]
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
