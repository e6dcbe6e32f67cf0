package api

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

// AccessLog records who called what. With no log of its own, it reports only denials, in the main one.
type AccessLog struct {
	log         *slog.Logger
	denialsOnly bool
	file        io.Closer
}

// OpenAccessLog takes the value of nimbo.access.log. The caller closes the log.
func OpenAccessLog(path string, main *slog.Logger) (*AccessLog, error) {
	switch path {
	case "":
		return &AccessLog{log: main, denialsOnly: true}, nil
	case "-":
		return &AccessLog{log: slog.New(slog.NewJSONHandler(os.Stderr, nil))}, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("nimbo.access.log: %w", err)
	}
	return &AccessLog{log: slog.New(slog.NewJSONHandler(file, nil)), file: file}, nil
}

// Close closes the log's file, if it has one.
func (a *AccessLog) Close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}

func (a *AccessLog) record(ctx context.Context, r *request) {
	denied := errors.Is(r.err, auth.ErrDenied)
	if a.denialsOnly && !denied || r.err == nil && r.row.has(routine) {
		return
	}
	id, outcome := rpc.Caller(ctx), "ok"
	if denied {
		outcome = "denied"
	} else if r.err != nil {
		outcome = "failed"
	}
	fields := []any{"user", id.Principal, "from", rpc.Peer(ctx).String(), "call", r.method, "on", fmt.Sprintf("%.1024s", r.subject), "outcome", outcome}
	if id.Real != "" {
		fields = append(fields, "impersonated_by", id.Real)
	}
	if r.err != nil {
		fields = append(fields, "error", fmt.Sprintf("%.1024s", r.err))
	}
	a.log.Info("access", fields...)
}
