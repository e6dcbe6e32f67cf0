package e2e

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// TestBadInput gives each case a cluster that holds the blob "kept" and a jar in its inbox, and checks that the case
// changes nothing.
func TestBadInput(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	n, c := cluster.Leader()
	c.Put("kept", []byte("content"))
	jar := c.PutJar([]byte("jar"))

	for name, test := range map[string]func(*testing.T, *drive.Client){
		"invalid key":      invalidKey,
		"unknown session":  unknownSession,
		"oversized frame":  oversizedFrame,
		"cut-off frame":    cutOffFrame,
		"jar never issued": func(t *testing.T, c *drive.Client) { jarNeverIssued(t, c, jar) },
		"malformed conf":   func(t *testing.T, c *drive.Client) { malformedConf(t, c, jar) },
	} {
		unchanged := cluster.Unchanged()
		t.Run(name, func(t *testing.T) { test(t, drive.Dial(t, n.Addr)) })
		unchanged()
		drive.SameBytes(t, "the blob after "+name, c.Get("kept"), []byte("content"))
	}
	c.SubmitJar("sound", jar, "{}")
}

func invalidKey(t *testing.T, c *drive.Client) {
	for key, cause := range map[string]string{
		"": "empty", ".": `"."`, "..": `".."`, "a/b": "a/b", "../kept": "../kept", `a\b`: `a\\b`, "a\nb": `a\nb`,
		"nul\x00": `nul\x00`, "100%": "100%", "caf\xe9": "UTF-8", strings.Repeat("k", 1025): "1024",
	} {
		for _, err := range append(keyCalls(t, c, key), c.TryPut(key, nil), errOf(c.BeginFileDownload(t.Context(), key))) {
			drive.Throws[undeclared](t, err, "invalid blob key", cause)
		}
	}
}

// sessionCalls makes each call that takes a session.
func sessionCalls(t *testing.T, c *drive.Client, session string) []error {
	ctx := t.Context()
	return []error{
		c.UploadBlobChunk(ctx, session, []byte("more")),
		c.FinishBlobUpload(ctx, session),
		c.CancelBlobUpload(ctx, session),
		errOf(c.DownloadBlobChunk(ctx, session)),
		c.UploadChunk(ctx, session, []byte("more")),
		c.FinishFileUpload(ctx, session),
		errOf(c.DownloadChunk(ctx, session)),
		errOf(c.ListBlobs(ctx, session)),
	}
}

func unknownSession(t *testing.T, c *drive.Client) {
	cancelled := c.Begin("cancelled")
	drive.Must(t, c.CancelBlobUpload(t.Context(), cancelled))
	for _, session := range []string{"invented", cancelled} {
		for _, err := range sessionCalls(t, c, session) {
			drive.Throws[undeclared](t, err, "unknown", "session", session)
		}
	}
}

func oversizedFrame(t *testing.T, c *drive.Client) {
	session := c.Begin("oversized")
	err := drive.Dial(t, c.Addr).UploadBlobChunk(t.Context(), session, make([]byte, rpc.DefaultMaxFrame))
	drive.Throws[undeclared](t, err, "frame", "16384000")
	drive.Must(t, c.CancelBlobUpload(t.Context(), session))

	drive.Mentions(t, exchange(t, c.Addr, []byte{0x7f, 0xff, 0xff, 0xff}), "2147483647", "16384000")
}

func cutOffFrame(t *testing.T, c *drive.Client) {
	args, err := wire.Encode(&wire.NimbusDeleteBlobArgs{Key: "kept"})
	drive.Must(t, err)
	header := thrift.NewTMemoryBuffer()
	drive.Must(t, thrift.NewTBinaryProtocolConf(header, nil).WriteMessageBegin(t.Context(), "deleteBlob", thrift.CALL, 1))
	call := append(header.Bytes(), args...)
	frame := func(message []byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
	}

	for size := 1; size < len(frame(call)); size++ {
		drive.Equal(t, "reply to a part of a frame", exchange(t, c.Addr, frame(call)[:size]), "")
	}
	drive.Mentions(t, exchange(t, c.Addr, frame(call[:len(call)-1])), "deleteBlob", "EOF")
}

func TestHTTPOnTheThriftPortIsNamedInTheLog(t *testing.T) {
	t.Parallel()
	n, c := drive.NewCluster(t).Leader()
	drive.Equal(t, "reply", exchange(t, n.Addr, []byte("GET / HTTP/1.1\r\nHost: nimbus\r\n\r\n")), "")
	drive.Mentions(t, n.Log(), "speaks HTTP, not Thrift")
	drive.Equal(t, "still leads", c.Leads(), true)
}

// exchange sends bytes on a connection of their own, and returns all that comes back before Nimbo closes it.
func exchange(t *testing.T, addr string, request []byte) string {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	drive.Must(t, err)
	defer conn.Close()
	drive.Must(t, conn.SetDeadline(time.Now().Add(drive.Patience)))
	drive.Must(t, errOf(conn.Write(request)))
	drive.Must(t, conn.(*net.TCPConn).CloseWrite())
	reply, err := io.ReadAll(conn)
	drive.Must(t, err)
	return string(reply)
}

func jarNeverIssued(t *testing.T, c *drive.Client, issued string) {
	likeIssued := strings.Map(func(r rune) rune {
		if r >= '0' && r <= '9' {
			return 'a'
		}
		return r
	}, issued)
	for _, location := range []string{"", "kept", "inbox/../kept", "/" + issued, likeIssued} {
		err := c.SubmitTopology(t.Context(), "sound", location, "{}", drive.WordCount())
		drive.Throws[*wire.InvalidTopologyException](t, err, "no such jar", location)
	}
}

func malformedConf(t *testing.T, c *drive.Client, jar string) {
	for _, bad := range []struct{ conf, cause string }{
		{`{"topology.workers": 2`, "JSON"},
		{`{topology.workers: 2}`, "JSON"},
		{`{} {}`, "JSON"},
		{`[]`, "object"},
		{strings.Repeat(`{"a":`, 100_000), "JSON"},
		{`{"topology.workers": "many"}`, "topology.workers"},
	} {
		err := c.SubmitTopology(t.Context(), "sound", jar, bad.conf, drive.WordCount())
		drive.Throws[*wire.InvalidTopologyException](t, err, bad.cause)
	}
	code := drive.WordCount()
	code.Bolts["count"].Common.JSONConf = new("{")
	drive.Throws[*wire.InvalidTopologyException](t, c.SubmitTopology(t.Context(), "sound", jar, "{}", code), "count", "JSON")
}

func TestUnfinishedJarIsRefused(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	_, c := cluster.Leader()
	unchanged := cluster.Unchanged("/nimbo/leases/") // the upload is still open
	location, err := c.BeginFileUpload(t.Context())
	drive.Must(t, err)
	drive.Must(t, c.UploadChunk(t.Context(), location, []byte("jar")))
	err = c.SubmitTopology(t.Context(), "hasty", location, "{}", drive.WordCount())
	drive.Throws[*wire.InvalidTopologyException](t, err, location, "not a finished upload")
	unchanged()

	drive.Must(t, c.FinishFileUpload(t.Context(), location))
	c.SubmitJar("hasty", location, "{}")
}

func TestIdleSessionsExpire(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	n, c := cluster.Leader(map[string]any{"nimbus.blobstore.expiration.secs": 2, "nimbus.file.copy.expiration.secs": 2})
	c.Put("kept", []byte("content"))
	unchanged := cluster.Unchanged()

	download, err := c.BeginBlobDownload(t.Context(), "kept")
	drive.Must(t, err)
	jar, err := c.BeginFileUpload(t.Context())
	drive.Must(t, err)
	upload := c.Begin("abandoned")
	drive.Must(t, c.Send(upload, drive.Noise(9*mib), drive.Chunk)) // more than one part

	// A call would keep a session alive, so the sign of their end is that the spool files go.
	testbed.Eventually(t, drive.Patience, "the uploads to expire", func() bool {
		files, err := os.ReadDir(filepath.Join(n.Dir, "blobs", "nimbo"))
		drive.Must(t, err)
		return len(files) == 2 // the lock, and the copy of "kept"
	})
	for _, session := range []string{download.Session, jar, upload} {
		for _, err := range sessionCalls(t, c, session) {
			drive.Throws[undeclared](t, err, "unknown", "session")
		}
	}
	drive.Throws[undeclared](t, c.FinishBlobUpload(t.Context(), upload), "idle for 2s")
	unchanged()
}
