package e2e

import (
	"net"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// The descriptor limit makes the limits on sessions and connections low, and so the test quick.
func TestClientThatBeginsEverySessionAndHangsUpLocksNobodyOut(t *testing.T) {
	t.Parallel()
	const descriptors = 256
	port := strconv.Itoa(testbed.FreePort(t))
	addr := net.JoinHostPort("127.0.0.1", port)
	serve(t, addr, nil, "sh", "-c", `ulimit -n "$0" && exec "$@"`, strconv.Itoa(descriptors),
		testbed.Binary(t), "dev", "--dir", t.TempDir(), "--port", port)
	ctx, data := t.Context(), drive.Noise(2*mib)
	other := drive.DialLeader(t, addr)
	other.Put("weights", data)
	underWay, err := other.BeginBlobDownload(ctx, "weights")
	drive.Must(t, err)

	careless := drive.Dial(t, addr)
	first := careless.Begin("first")
	for range 2 * descriptors {
		drive.Must(t, errOf(careless.BeginBlobDownload(ctx, "weights")))
	}
	for range descriptors / 8 {
		careless.Begin("never")
		drive.Must(t, errOf(careless.BeginFileUpload(ctx)))
	}
	drive.Throws[undeclared](t, careless.FinishBlobUpload(ctx, first), "make room", "limit of 16 sessions")
	careless.Close()
	for range descriptors {
		drive.Dial(t, addr)
	}

	c := drive.Dial(t, addr)
	drive.SameBytes(t, "a new download", c.Get("weights"), data)
	c.Put("more", data)
	c.Submit("counter", "{}")
	rest, err := other.Drain(underWay.Session)
	drive.Must(t, err)
	drive.SameBytes(t, "the download that was under way", rest, data)
}

func TestTransfersFinishAfterSIGTERM(t *testing.T) {
	t.Parallel()
	n, down := drive.NewCluster(t).Leader()
	ctx, data := t.Context(), drive.Noise(3*mib)
	down.Put("weights", data)
	begun, err := down.BeginBlobDownload(ctx, "weights")
	drive.Must(t, err)
	start, err := down.DownloadBlobChunk(ctx, begun.Session)
	drive.Must(t, err)
	up := drive.Dial(t, n.Addr)
	session := up.Begin("late")
	drive.Must(t, up.Send(session, data[:mib], drive.Chunk))
	jars := drive.Dial(t, n.Addr)
	jar, err := jars.BeginFileUpload(ctx)
	drive.Must(t, err)

	idle := drive.Dial(t, n.Addr)
	drive.Must(t, syscall.Kill(n.Pid(), syscall.SIGTERM))
	testbed.Eventually(t, drive.Patience, "an idle connection to be closed", func() bool { return errOf(idle.ListBlobs(ctx, "")) != nil })

	rest, err := down.Drain(begun.Session)
	drive.Must(t, err)
	drive.SameBytes(t, "the download", slices.Concat(start, rest), data)
	drive.Must(t, up.Send(session, data[mib:], drive.Chunk))
	drive.Must(t, up.FinishBlobUpload(ctx, session))
	drive.Must(t, up.CreateStateInZookeeper(ctx, "late"))
	drive.Must(t, jars.UploadChunk(ctx, jar, data[:100]))
	drive.Must(t, jars.FinishFileUpload(ctx, jar))
	drive.Equal(t, "exit code", n.Wait(), 0)

	n.Start()
	drive.SameBytes(t, "the upload", drive.DialLeader(t, n.Addr).Get("late"), data)
}
