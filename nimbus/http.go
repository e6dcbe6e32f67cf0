package nimbus

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// serveHTTP answers on nimbo.http.address, unless that is empty, until stop is called.
func (s *service) serveHTTP(listening func(net.Addr)) (stop func(), err error) {
	if s.Settings.HTTPAddress == "" {
		return func() {}, nil
	}
	l, err := net.Listen("tcp", s.Settings.HTTPAddress)
	if err != nil {
		return nil, fmt.Errorf(`cannot serve HTTP; choose another nimbo.http.address, or "" for none: %w`, err)
	}
	server := &http.Server{
		Handler:     s.routes(l.Addr()),
		ReadTimeout: 10 * time.Second, WriteTimeout: 90 * time.Second, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 32 << 10,
		ConnState:      newHTTPConns(maxHTTPConns.Now, s.Metrics.Limits).track,
		ErrorLog:       slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	go func() { _ = server.Serve(l) }() // it retries, and logs, what can fail before Close
	if listening != nil {
		listening(l.Addr())
	}
	return func() { _ = server.Close() }, nil
}

func (s *service) routes(address net.Addr) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { plainText(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := s.ready(r.Context()); err != nil {
			plainText(w, http.StatusServiceUnavailable, "not ready: "+err.Error())
			return
		}
		plainText(w, http.StatusOK, "ok")
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.Metrics, promhttp.HandlerOpts{}))
	mux.Handle("GET /", s.dashboard(address))
	return mux
}

func plainText(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	fmt.Fprintln(w, text)
}
