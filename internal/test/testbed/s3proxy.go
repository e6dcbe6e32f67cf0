package testbed

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Fault is what an S3Proxy does to one request.
type Fault int

const (
	// Pass forwards the request and its reply.
	Pass Fault = iota
	// Fail answers 503 without forwarding the request.
	Fail
	// DropReply lets the server carry out the request, then closes the connection without a reply.
	DropReply
	// CutBody forwards the reply's headers and half of its body, then closes the connection.
	CutBody
	// SlowDown answers as S3 does when it throttles, without forwarding the request.
	SlowDown
)

// An S3Proxy stands in front of an S3 server to count, delay and break requests.
type S3Proxy struct {
	Endpoint string // use in place of the server's

	target    string
	transport *http.Transport
	bytesRead atomic.Int64

	mu        sync.Mutex
	counts    map[string]int
	delay     time.Duration
	intercept func(*http.Request) Fault
}

// NewS3Proxy starts a proxy to s.
func NewS3Proxy(t testing.TB, s *S3) *S3Proxy {
	p := &S3Proxy{
		target:    strings.TrimPrefix(s.Endpoint, "http://"),
		transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 32},
		counts:    map[string]int{},
	}
	front := httptest.NewServer(http.HandlerFunc(p.serve))
	p.Endpoint = front.URL
	t.Cleanup(func() {
		front.Config.Close() // unlike front.Close, this does not wait for requests that a test is holding up
		p.transport.CloseIdleConnections()
	})
	return p
}

// Delay holds each request for d before forwarding it.
func (p *S3Proxy) Delay(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

// Intercept has decide choose the fault for each request from now on; nil passes them all. decide runs concurrently,
// may block to hold a request up, and must not read its body.
func (p *S3Proxy) Intercept(decide func(*http.Request) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = decide
}

// Requests counts the requests received with any of the HTTP methods, or all of them if none is given.
func (p *S3Proxy) Requests(methods ...string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(methods) == 0 {
		methods = []string{""}
	}
	total := 0
	for _, method := range methods {
		total += p.counts[method]
	}
	return total
}

// BytesRead counts the bytes of reply bodies passed on to clients.
func (p *S3Proxy) BytesRead() int64 { return p.bytesRead.Load() }

// admit counts and delays a request, and chooses its fault.
func (p *S3Proxy) admit(r *http.Request) Fault {
	p.mu.Lock()
	p.counts[""]++
	p.counts[r.Method]++
	delay, decide := p.delay, p.intercept
	p.mu.Unlock()

	select {
	case <-time.After(delay):
	case <-r.Context().Done():
	}
	if decide == nil {
		return Pass
	}
	return decide(r)
}

// serve panics with http.ErrAbortHandler to close the client's connection.
func (p *S3Proxy) serve(w http.ResponseWriter, r *http.Request) {
	fault := p.admit(r)
	if code := map[Fault]string{Fail: "ServiceUnavailable", SlowDown: "SlowDown"}[fault]; code != "" {
		_, _ = io.Copy(io.Discard, r.Body) // or the client may see a reset instead of the reply
		w.Header().Set("Content-Type", "application/xml")
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code><Message>injected fault</Message></Error>")
		return
	}

	// The request is signed with its Host header, so only the address that we dial changes.
	out := r.Clone(r.Context())
	out.RequestURI, out.URL.Scheme, out.URL.Host = "", "http", p.target
	_ = http.NewResponseController(w).EnableFullDuplex() // the transport may still be reading r.Body as we reply
	resp, err := p.transport.RoundTrip(out)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer resp.Body.Close()
	if fault == DropReply {
		_, _ = io.Copy(io.Discard, resp.Body)
		panic(http.ErrAbortHandler)
	}

	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	body := countingWriter{w, &p.bytesRead}
	if fault == CutBody {
		copyHalf(body, resp)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	if _, err := io.Copy(body, resp.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

// copyHalf ignores errors, since the connection is about to be cut anyway.
func copyHalf(w io.Writer, resp *http.Response) {
	if resp.ContentLength >= 0 {
		_, _ = io.CopyN(w, resp.Body, resp.ContentLength/2)
		return
	}
	all, _ := io.ReadAll(resp.Body)
	_, _ = w.Write(all[:len(all)/2])
}

// countingWriter counts before it writes, so that a client never has bytes that are not yet counted.
type countingWriter struct {
	io.Writer
	total *atomic.Int64
}

func (w countingWriter) Write(b []byte) (int, error) {
	w.total.Add(int64(len(b)))
	return w.Writer.Write(b)
}
