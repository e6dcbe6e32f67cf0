package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
)

const (
	accessLogLimit limits.Name = "access_log"
	// maxUnwritten is how many lines are kept for a log that has stalled.
	maxUnwritten = 4096
	// logPatience is how long a call waits for its line to be written. After that none waits until the log catches up.
	logPatience = 100 * time.Millisecond
)

// AccessLog records who called what. With no log of its own, it reports only denials, in the main one.
type AccessLog struct {
	log         slog.Handler
	denialsOnly bool
	file        io.Closer

	unwritten chan line
	behind    atomic.Bool
	lost      atomic.Int64 // lines, since the last that was written
	closed    chan struct{}
}

type line struct {
	slog.Record
	written chan struct{}
}

// OpenAccessLog takes the value of nimbo.access.log. The caller closes the log.
func OpenAccessLog(path string, main *slog.Logger) (*AccessLog, error) {
	a := &AccessLog{unwritten: make(chan line, maxUnwritten), closed: make(chan struct{})}
	switch path {
	case "":
		a.log = main.Handler()
		a.denialsOnly = true
	case "-":
		a.log = slog.NewJSONHandler(os.Stderr, nil)
	default:
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, fmt.Errorf("nimbo.access.log: %w", err)
		}
		a.log = slog.NewJSONHandler(file, nil)
		a.file = file
	}
	go a.writeLines()
	return a, nil
}

// Close closes the log's file, if it has one. Lines that a stalled log has not taken are lost.
func (a *AccessLog) Close() {
	close(a.closed)
	if a.file != nil {
		_ = a.file.Close()
	}
}

func (a *AccessLog) writeLines() {
	for {
		select {
		case l := <-a.unwritten:
			if lost := a.lost.Swap(0); lost > 0 {
				l.Add("lines_lost", lost)
			}
			_ = a.log.Handle(context.Background(), l.Record)
			close(l.written)
			if len(a.unwritten) == 0 {
				a.behind.Store(false)
			}
		case <-a.closed:
			return
		}
	}
}

// write returns once the line is in the log, unless that has stalled. It fails if the line is lost.
func (a *AccessLog) write(ctx context.Context, fields ...any) error {
	if !a.log.Enabled(ctx, slog.LevelInfo) {
		return nil
	}
	l := line{slog.NewRecord(time.Now(), slog.LevelInfo, "access", 0), make(chan struct{})}
	l.Add(fields...)
	select {
	case a.unwritten <- l:
	default:
		a.lost.Add(1)
		return accessLogLimit.Errorf("the access log is %d lines behind", maxUnwritten)
	}
	if !a.behind.Load() {
		select {
		case <-l.written:
		case <-time.After(logPatience):
			a.behind.Store(true)
		}
	}
	return nil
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
	r.service.Metrics.Limits.Refused(a.write(ctx, fields...))
}
