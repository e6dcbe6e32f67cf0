package nimbus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
)

// routine calls are logged only when they fail. They come by the thousand, and a transfer's beginning and end are logged.
var routine = setOf("uploadBlobChunk", "downloadBlobChunk", "uploadChunk", "downloadChunk", "getLeader",
	"getSupervisorAssignments", "sendSupervisorWorkerHeartbeats", "sendSupervisorWorkerHeartbeat", "processWorkerMetrics")

// accessLog records who called what. With no log of its own, it reports only denials, in the main one.
type accessLog struct {
	log         *slog.Logger
	denialsOnly bool
	file        io.Closer
}

func openAccessLog(path string, main *slog.Logger) (*accessLog, error) {
	switch path {
	case "":
		return &accessLog{log: main, denialsOnly: true}, nil
	case "-":
		return &accessLog{log: slog.New(slog.NewJSONHandler(os.Stderr, nil))}, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("nimbo.access.log: %w", err)
	}
	return &accessLog{log: slog.New(slog.NewJSONHandler(file, nil)), file: file}, nil
}

func (a *accessLog) close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}

func (a *accessLog) record(ctx context.Context, c *call) {
	denied := errors.Is(c.err, auth.ErrDenied)
	if a.denialsOnly && !denied || c.err == nil && routine[c.method] {
		return
	}
	id, outcome := rpc.Caller(ctx), "ok"
	if denied {
		outcome = "denied"
	} else if c.err != nil {
		outcome = "failed"
	}
	fields := []any{"user", id.Principal, "from", rpc.Peer(ctx).String(), "call", c.method, "on", fmt.Sprintf("%.1024s", c.subject), "outcome", outcome}
	if id.Real != "" {
		fields = append(fields, "impersonated_by", id.Real)
	}
	if c.err != nil {
		fields = append(fields, "error", fmt.Sprintf("%.1024s", c.err))
	}
	a.log.Info("access", fields...)
}
