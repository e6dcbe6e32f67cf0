package rpc

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/keystore"
	"github.com/nimbo-project/nimbo/internal/sasl"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func digestPair(testing.TB) (Transport, Options) {
	lookup := func(_ context.Context, user string) (sasl.Account, bool) {
		return sasl.Account{Password: "s3cret", Principal: user, MayImpersonate: true}, true
	}
	return Transport{SASL: &sasl.Server{Mechanism: sasl.Digest, Lookup: lookup}},
		Options{SASL: &sasl.Client{Mechanism: sasl.Digest, User: "alice", Password: "s3cret", ActAs: "bob"}}
}

func tlsPair(tb testing.TB) (Transport, Options) {
	ca := testbed.NewCA(tb)
	cert := ca.Issue(tb, "alice")
	files := keystore.Files{Cert: cert.PEM, Key: cert.KeyPEM, Truststore: ca.PEM}
	server, err := files.Server(true)
	check(tb, err)
	client, err := files.Client(true)
	check(tb, err)
	return Transport{TLS: server}, Options{TLS: client}
}

// startWith gives a bed a second listener, and points it there.
func startWith(tb testing.TB, s *Server, h handler, t Transport) *bed {
	b, l := start(tb, s, h), listen(tb)
	go func() { _ = s.ServeWith(l, t) }()
	b.address = l.Addr().String()
	return b
}

func TestSecureCalls(t *testing.T) {
	for want, pair := range map[Identity]func(testing.TB) (Transport, Options){{"bob", "alice"}: digestPair, {"CN=alice", ""}: tlsPair} {
		transport, opts := pair(t)
		b := startWith(t, &Server{MaxFrame: 2 << 20}, handler{onChunk: func(ctx context.Context, chunk []byte) error {
			if Caller(ctx) != want || !bytes.Equal(chunk, pattern(len(chunk))) {
				return fmt.Errorf("a wrong chunk, or caller %v", Caller(ctx))
			}
			return nil
		}}, transport)
		client := wire.NewNimbusClient(dial(t, b.address, opts))
		for _, size := range []int{1, readAhead - 40, readAhead, unbudgeted, javaChunk, 2} {
			check(t, client.UploadBlobChunk(t.Context(), "", pattern(size)))
			if chunk, err := client.DownloadBlobChunk(t.Context(), fmt.Sprint(size)); err != nil || len(chunk) != size || chunk[size-1] != '>' {
				t.Fatalf("got %d bytes and %v, want %d", len(chunk), err, size)
			}
		}
		wantException(t, client.UploadBlobChunk(t.Context(), "", make([]byte, 3<<20)), thrift.PROTOCOL_ERROR, "exceeds the frame limit")
	}
}

func pattern(n int) []byte { return bytes.Repeat([]byte("0123456"), n/7+1)[:n] }

func TestBadHandshakes(t *testing.T) {
	begin := appendSASL(nil, saslStart, []byte(sasl.Digest))
	// The header of a certificate message of 256 KiB, and records that deliver it.
	record := append([]byte("\x16\x03\x03\x40\x00\x0b\x03\xff\xff"), make([]byte, 16<<10-4)...)
	for _, c := range []struct {
		pair func(testing.TB) (Transport, Options)
		send []byte
		log  string
	}{
		{digestPair, nil, "stalled in its handshake"},
		{digestPair, begin, "stalled in its handshake"},
		{digestPair, []byte("\x01\x7f\xff\xff\xff"), "exceeds the limit"},
		{digestPair, []byte("GET / HTTP/1.1\r\n"), "does not speak SASL"},
		{digestPair, chunkFrame(t, 1), "check storm.thrift.transport"},
		{digestPair, appendSASL(appendSASL(begin, saslOK, nil), saslOK, []byte(`a="s3cret`)), "quotation does not end"},
		{tlsPair, []byte("\x16\x03\x03"), "stalled in its handshake"},
		{tlsPair, chunkFrame(t, 1), "speaks plain Thrift, but this port needs TLS"},
		{tlsPair, begin, "does not speak TLS"},
		{tlsPair, bytes.Repeat(record, 5), "refused a handshake"},
	} {
		t.Run(c.log, func(t *testing.T) {
			t.Parallel()
			transport, opts := c.pair(t)
			b := startWith(t, &Server{StallTimeout: 2 * time.Second}, handler{}, transport)
			bad := b.send(c.send)
			check(t, wire.NewNimbusClient(dial(t, b.address, opts)).UploadBlobChunk(t.Context(), "", nil))
			_, err := io.Copy(io.Discard, bad)
			check(t, err)
			b.awaitLog(c.log)
			b.awaitConns(1)
			if strings.Contains(b.log.String(), "s3cret") {
				t.Error("the log has a secret:", b.log.String())
			}
		})
	}
}

func TestOldestHandshakeMakesWay(t *testing.T) {
	b := start(t, &Server{}, handler{})
	var peers []net.Conn
	for range maxHandshakes + 1 {
		ours, theirs := net.Pipe()
		defer b.beginHandshake(&serverConn{conn: ours})()
		peers = append(peers, theirs)
	}
	wantClosed(t, peers[0])
	check(t, peers[1].SetDeadline(time.Time{})) // which fails on a closed pipe
}

func TestServerMustProveItself(t *testing.T) {
	challenge := appendSASL(nil, saslOK, []byte(`nonce="n",charset=utf-8`))
	for _, script := range [][]byte{
		appendSASL(nil, saslComplete, []byte(`nonce="n",charset=utf-8`)),
		appendSASL(slices.Clone(challenge), saslComplete, nil),
		appendSASL(slices.Clone(challenge), saslComplete, []byte("rspauth=00")),
	} {
		l := listen(t)
		go func() {
			if conn, err := l.Accept(); err == nil {
				defer conn.Close()
				_, _ = conn.Write(script)
				_, _ = io.Copy(io.Discard, conn)
			}
		}()
		_, opts := digestPair(t)
		if _, err := Dial(t.Context(), l.Addr().String(), opts); err == nil || !strings.Contains(err.Error(), "did not prove") {
			t.Errorf("after %q got %v", script, err)
		}
	}
}

func TestContextEndsHandshake(t *testing.T) {
	_, opts := tlsPair(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := Dial(ctx, listen(t).Addr().String(), opts); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func TestBadUnframedRequests(t *testing.T) {
	const call = "\x80\x01\x00\x01\x00\x00\x00\x01m\x00\x00\x00\x01"
	transport, opts := tlsPair(t)
	for log, data := range map[string]string{
		"it has a frame":           string(chunkFrame(t, 1)),
		"nest too deeply":          call + strings.Repeat("\x0c\x00\x01", 100),
		"value of type 99":         call + "\x63\x00\x01",
		"exceeds the frame limit":  call + "\x0f\x00\x01\x0c\xff\xff\xff\xff",
		"dropped a stalled client": call + "\x0b\x00\x01\x00\x10\x00\x00",
	} {
		b := startWith(t, &Server{StallTimeout: time.Second}, handler{}, transport)
		conn, err := tls.Dial("tcp", b.address, opts.TLS)
		check(t, err)
		_, err = io.WriteString(conn, data)
		check(t, err)
		b.awaitLog(log)
		conn.Close()
	}
}

func unframedReader(r io.Reader) *framer {
	return &framer{conn: &net.TCPConn{}, in: bufio.NewReaderSize(r, readAhead), maxFrame: 1 << 20, unframed: true}
}

func TestUnframedMessagesEndExactly(t *testing.T) {
	var messages [][]byte
	for _, size := range []int{0, 4040, 4050, 4060, 5, 3 * readAhead, unbudgeted - 50, 500_000, 9} {
		credentials := &wire.Credentials{Creds: map[string]string{}}
		for i := range size / 14 {
			credentials.Creds[fmt.Sprintf("%05d", i)] = "v"
		}
		messages = append(messages, chunkFrame(t, size)[frameHeader:], frame(t, thrift.CALL, "m", 1, credentials)[frameHeader:])
	}
	messages = append(messages, []byte("\x00\x00\x00\x01m\x01\x00\x00\x00\x07\x00")) // the old style
	for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, func(r io.Reader) io.Reader { return r }} {
		f := unframedReader(wrap(bytes.NewReader(slices.Concat(messages...))))
		for i, want := range messages {
			if got, err := f.read(); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("message %d: got %d bytes and %v, want %d", i, len(got), err, len(want))
			}
		}
		if _, err := f.read(); !errors.Is(err, io.EOF) {
			t.Errorf("at the end: %v", err)
		}
	}
}

// FuzzUnframed checks that the scanner ends a message where the Thrift library does.
func FuzzUnframed(f *testing.F) {
	f.Add(chunkFrame(f, 5000)[frameHeader:])
	f.Add(frame(f, thrift.CALL, "m", 1, &wire.Credentials{Creds: map[string]string{"a": "b"}})[frameHeader:])
	f.Fuzz(func(t *testing.T, data []byte) {
		frames := unframedReader(iotest.HalfReader(bytes.NewReader(data)))
		defer frames.release()
		message, err := frames.read()
		if !bytes.HasPrefix(data, message) {
			t.Fatal("the message was changed")
		}
		if err != nil {
			return
		}
		rest := bytes.NewBuffer(data)
		p := thrift.NewTBinaryProtocolConf(&thrift.TMemoryBuffer{Buffer: rest}, nil)
		_, _, _, err = p.ReadMessageBegin(t.Context())
		if errors.Join(err, p.Skip(t.Context(), thrift.STRUCT)) == nil && len(message) != len(data)-rest.Len() {
			t.Fatalf("scanned %d bytes, want %d", len(message), len(data)-rest.Len())
		}
	})
}

// A mutePeer takes whatever is written to it.
type mutePeer struct{ net.Conn }

func (mutePeer) Write(p []byte) (int, error) { return len(p), nil }

func (mutePeer) RemoteAddr() net.Addr { return &net.TCPAddr{} }

// FuzzNegotiation checks that no recording gets past a fresh nonce.
func FuzzNegotiation(f *testing.F) {
	f.Add(appendSASL(appendSASL(appendSASL(nil, saslStart, []byte(sasl.Digest)), saslOK, nil), saslComplete, []byte("username=a")))
	transport, _ := digestPair(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		c := &serverConn{frames: framer{conn: mutePeer{}, in: bufio.NewReaderSize(bytes.NewReader(data), readAhead)}}
		if c.acceptSASL(t.Context(), transport.SASL) == nil || c.caller != (Identity{}) {
			t.Fatal("logged in as", c.caller)
		}
	})
}

func TestSubjectName(t *testing.T) {
	type set = pkix.RelativeDistinguishedNameSET
	of := func(value string, oid ...int) pkix.AttributeTypeAndValue {
		return pkix.AttributeTypeAndValue{Type: oid, Value: value}
	}
	der, err := asn1.Marshal(pkix.RDNSequence{
		set{of("org", 0, 9, 2342, 19200300, 100, 1, 25)},
		set{of(` a,b=c+d#"é"\;<> `, 2, 5, 4, 3)},
		set{of("x", 2, 5, 4, 10), of("y", 2, 5, 4, 11)},
		set{of("7", 2, 5, 4, 5)},
		set{of("a@b", 1, 2, 840, 113549, 1, 9, 1)},
	})
	check(t, err)
	const want = `1.2.840.113549.1.9.1=#0c03614062,2.5.4.5=#130137,O=x+OU=y,CN=\ a\,b\=c\+d\#\"é\"\\\;\<\>\ ,DC=org`
	if got, err := subjectName(der); err != nil || got != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
	if got, err := subjectName([]byte{0x30, 0}); err == nil {
		t.Errorf("an empty subject gave %q", got)
	}
}
