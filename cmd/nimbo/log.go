package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/nimbo-project/nimbo/conf"
)

// errLogged ends a server whose log already says why.
var errLogged = errors.New("see the log")

// newLogger returns a server's log. Both formats escape what they are given, so an event is always one line.
func newLogger(w io.Writer, settings *conf.Settings) *slog.Logger {
	options := &slog.HandlerOptions{Level: settings.LogLevel}
	if !settings.LogJSON {
		return slog.New(slog.NewTextHandler(w, options))
	}
	// Durations, addresses and statuses read as they do in text, and not as numbers and objects.
	options.ReplaceAttr = func(_ []string, a slog.Attr) slog.Attr {
		if s, ok := a.Value.Any().(fmt.Stringer); ok && a.Value.Kind() != slog.KindTime {
			a.Value = slog.StringValue(fmt.Sprint(s))
		}
		return a
	}
	return slog.New(slog.NewJSONHandler(w, options))
}
