package bucket

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

// idleConnections is how many connections stay open between bursts. More may be in use.
const idleConnections = 256

// newTransport speaks HTTP/1.1, so that parallel transfers get a connection each.
func newTransport(caFile setting) (http.RoundTripper, error) {
	roots, err := readAuthorities(caFile)
	return stallGuard{&http.Transport{
		TLSClientConfig:        &tls.Config{RootCAs: roots},
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            dial,
		TLSHandshakeTimeout:    10 * time.Second,
		MaxIdleConnsPerHost:    idleConnections,
		IdleConnTimeout:        time.Minute,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaders,
	}}, err
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	// A bucket's name before "localhost" is this machine by RFC 6761, which not every resolver knows.
	if host, port, _ := net.SplitHostPort(address); strings.HasSuffix(host, ".localhost") {
		address = net.JoinHostPort("localhost", port)
	}
	conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return bulkConn{conn}, nil
}

// bulkConn sends a body in pieces eight times as large as net/http's, which saves system calls on both sides.
type bulkConn struct{ net.Conn }

var bulkBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func (c bulkConn) ReadFrom(body io.Reader) (int64, error) {
	buffer := bulkBuffers.Get().(*[256 << 10]byte)
	defer bulkBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{c.Conn}, body, buffer[:])
}

// readAuthorities returns nil, which stands for the system's, if there is no file.
func readAuthorities(caFile setting) (*x509.CertPool, error) {
	if caFile.value == "" {
		return nil, nil
	}
	data, err := readBundle(caFile.value)
	if err != nil {
		return nil, misconfigured("%s: %w", caFile.origin, err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(data) {
		return nil, misconfigured("%s %s holds no certificate in PEM form", caFile.origin, caFile.value)
	}
	return roots, nil
}

// readBundle returns the text of a PEM file.
func readBundle(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(data)
	return []byte(text), err
}

type stallLimitKey struct{}

// withStallLimit sets how long the requests made under ctx may wait for the server without a byte moving.
func withStallLimit(ctx context.Context, limit time.Duration) context.Context {
	return context.WithValue(ctx, stallLimitKey{}, limit)
}

// stallError is a net.Error.
type stallError time.Duration

func (e stallError) Error() string { return fmt.Sprintf("no byte moved for %v", time.Duration(e)) }
func (stallError) Timeout() bool   { return true }
func (stallError) Temporary() bool { return true }

// stallGuard cancels a request that stops moving. A deadline would also end a large transfer that is merely slow.
type stallGuard struct{ next http.RoundTripper }

func (g stallGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	limit, ok := request.Context().Value(stallLimitKey{}).(time.Duration)
	if !ok {
		return g.next.RoundTrip(request)
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(limit, func() { cancel(stallError(limit)) })
	defer timer.Stop()

	request = request.WithContext(ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = &sentBody{request.Body, timer, limit}
	}
	response, err := g.next.RoundTrip(request)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	response.Body = &receivedBody{response.Body, timer, limit, cancel}
	return response, nil
}

// sentBody restarts the timer whenever the connection takes more bytes.
type sentBody struct {
	io.ReadCloser
	timer *time.Timer
	limit time.Duration
}

func (b *sentBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	return b.ReadCloser.Read(p)
}

// receivedBody stops the timer between reads: a slow reader is not a stalled server.
type receivedBody struct {
	io.ReadCloser
	timer  *time.Timer
	limit  time.Duration
	cancel context.CancelCauseFunc
}

func (b *receivedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	defer b.timer.Stop()
	return b.ReadCloser.Read(p)
}

func (b *receivedBody) Close() error {
	defer b.cancel(nil)
	b.timer.Stop()
	return b.ReadCloser.Close()
}
