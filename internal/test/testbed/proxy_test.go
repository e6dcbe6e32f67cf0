package testbed

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// echoProxy returns a proxy to a server that echoes, and the count of bytes that the server has received.
func echoProxy(t *testing.T) (*Proxy, *atomic.Int64) {
	listener, err := net.Listen("tcp", address(0))
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	var received atomic.Int64
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(countingWriter{conn, &received}, conn)
			}()
		}
	}()
	return NewProxy(t, listener.Addr().String()), &received
}

func dial(t *testing.T, p *Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr())
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// ping sends one byte and waits for one.
func ping(conn net.Conn, patience time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func wantClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := ping(conn, time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("ping = %v, want a closed connection", err)
	}
}

func TestProxyCut(t *testing.T) {
	p, _ := echoProxy(t)
	conn := dial(t, p)
	check(t, ping(conn, time.Minute))
	p.Cut()
	wantClosed(t, conn)
	if accepts(p.Addr()) {
		t.Fatal("a cut proxy accepts connections")
	}
	p.Heal()
	check(t, ping(dial(t, p), time.Minute))
}

func TestProxyLosesBytes(t *testing.T) {
	for name, test := range map[string]struct {
		fault    func(*Proxy)
		received int64
	}{
		"Blackhole":   {(*Proxy).Blackhole, 0},
		"DropReplies": {(*Proxy).DropReplies, 1},
	} {
		t.Run(name, func(t *testing.T) {
			p, received := echoProxy(t)
			idle, busy := dial(t, p), dial(t, p)
			test.fault(p)
			if err := ping(busy, 200*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("ping = %v, want silence", err)
			}
			Eventually(t, time.Minute, "the proxy to drop the byte", func() (lost bool) {
				p.change(func() {
					for l := range p.links {
						lost = lost || l.lost != [2]bool{}
					}
				})
				return lost
			})
			if got := received.Load(); got != test.received {
				t.Fatalf("the server received %d bytes, want %d", got, test.received)
			}
			p.Heal()
			wantClosed(t, busy)
			check(t, ping(idle, time.Minute))
		})
	}
}

func TestProxyDelay(t *testing.T) {
	const delay = 50 * time.Millisecond
	p, _ := echoProxy(t)
	p.Delay(delay)
	start := time.Now()
	check(t, ping(dial(t, p), time.Minute))
	if took := time.Since(start); took < 2*delay {
		t.Fatalf("a round trip took %v with a delay of %v each way", took, delay)
	}
}

func TestS3Proxy(t *testing.T) {
	eachS3(t, func(t *testing.T, s *S3) {
		p, bucket := NewS3Proxy(t, s), s.NewBucket(t)
		client, err := minio.New(strings.TrimPrefix(p.Endpoint, "http://"),
			&minio.Options{Creds: credentials.NewEnvAWS(), Region: "us-east-1", MaxRetries: 1})
		check(t, err)
		always := func(f Fault) { p.Intercept(func(*http.Request) Fault { return f }) }

		check(t, put(t, client, bucket, "a key+é", content))
		wantObject(t, client, bucket, "a key+é", content)
		if p.Requests() != 2 || p.Requests(http.MethodPut) != 1 || p.BytesRead() != int64(len(content)) {
			t.Errorf("counted %d requests, %d PUTs, %d bytes", p.Requests(), p.Requests(http.MethodPut), p.BytesRead())
		}

		always(Fail)
		if err := put(t, client, bucket, "failed", content); minio.ToErrorResponse(err).StatusCode != 503 {
			t.Errorf("Fail gave %v, want 503", err)
		}
		if _, err := get(t, s.Client(), bucket, "failed"); minio.ToErrorResponse(err).Code != "NoSuchKey" {
			t.Errorf("reading what Fail refused gave %v", err)
		}

		always(DropReply)
		if err := put(t, client, bucket, "dropped", content); err == nil {
			t.Error("DropReply delivered the reply")
		}
		wantObject(t, s.Client(), bucket, "dropped", content)

		always(CutBody)
		if got, err := get(t, client, bucket, "dropped"); err == nil || len(got) != len(content)/2 {
			t.Errorf("CutBody gave %d bytes and %v, want half and an error", len(got), err)
		}

		p.Intercept(nil)
		p.Delay(50 * time.Millisecond)
		start := time.Now()
		wantObject(t, client, bucket, "dropped", content)
		if took := time.Since(start); took < 50*time.Millisecond {
			t.Errorf("a delayed request took %v", took)
		}
	})
}
