package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/iotest"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
)

func TestRoundTrip(t *testing.T) {
	cl := newCluster(t)
	c := cl.dial(cl.start())
	for i, size := range []int{0, 1, chunkSize, chunkSize + 1, 3 << 20} {
		key, content := string(rune('a'+i)), random(size)
		check(t, c.Create(t.Context(), key, iotest.DataErrReader(bytes.NewReader(content)), CreateOptions{}))
		var got bytes.Buffer
		n, err := c.Download(t.Context(), key, &got)
		check(t, err)
		wantBytes(t, got.Bytes(), content)
		if announced := cl.count("createStateInZookeeper"); n != int64(size) || announced != i+1 {
			t.Errorf("downloaded %d of %d bytes, with %d of %d blobs announced", n, size, announced, i+1)
		}
	}
}

func wantCancelled(t *testing.T, cl *cluster) {
	t.Helper()
	if cancels, finishes := cl.count("cancelBlobUpload"), cl.count("finishBlobUpload"); cancels != 1 || finishes != 0 {
		t.Errorf("%d cancels and %d finishes", cancels, finishes)
	}
}

// From Heron's pull request 2864, where the error of the clean-up hid the real one.
func TestFailedUploadIsCancelledAndTheFirstErrorShown(t *testing.T) {
	for want, content := range map[string]io.Reader{
		"unexpected EOF":   io.MultiReader(bytes.NewReader(random(chunkSize+9)), iotest.ErrReader(io.ErrUnexpectedEOF)),
		"the disk is full": bytes.NewReader(random(4 * chunkSize)),
	} {
		cl := newCluster(t)
		cl.on("uploadBlobChunk", 3, func() error { return errors.New(": the disk is full") })
		cl.on("cancelBlobUpload", 1, func() error { return errors.New(": unknown session") })
		wantError(t, cl.dial(cl.start()).Create(t.Context(), "k", content, CreateOptions{}), nil, want)
		wantCancelled(t, cl)
	}
}

func TestCancelWhileTheReaderBlocks(t *testing.T) {
	cl := newCluster(t)
	ctx, cancel := context.WithCancel(t.Context())
	r, w := io.Pipe()
	defer w.Close()
	go func() {
		_, _ = w.Write([]byte("some"))
		cancel()
	}()
	wantError(t, cl.dial(cl.start()).Create(ctx, "k", r, CreateOptions{}), context.Canceled, "")
	wantCancelled(t, cl)
}

func TestCancelDuringACallUsesAFreshConnection(t *testing.T) {
	cl := newCluster(t)
	ctx, cancel := context.WithCancel(t.Context())
	cl.on("uploadBlobChunk", 1, func() error {
		cancel()
		time.Sleep(50 * time.Millisecond)
		return nil
	})
	wantError(t, cl.dial(cl.start()).Create(ctx, "k", bytes.NewReader(random(1<<20)), CreateOptions{}), context.Canceled, "")
	wantCancelled(t, cl)
}

func TestUploadAcrossAFailover(t *testing.T) {
	content := random(3 * chunkSize)
	afterHeader := bytes.NewReader(append([]byte("header"), content...))
	_, _ = afterHeader.Seek(6, io.SeekStart)
	for name, test := range map[string]struct {
		reader io.Reader
		method string
		nth    int
		want   error
	}{
		"a file starts again":        {afterHeader, "uploadBlobChunk", 2, nil},
		"an unread stream begins":    {bytes.NewBuffer(content), "beginCreateBlob", 1, nil},
		"a half-read stream fails":   {bytes.NewBuffer(content), "uploadBlobChunk", 2, ErrUnavailable},
		"a finish is never repeated": {bytes.NewReader(content), "finishBlobUpload", 1, ErrUnconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			cl := newCluster(t)
			a, b := cl.start(), cl.start()
			cl.on(test.method, test.nth, cl.failOver(b))
			if err := cl.dial(a, b).Create(t.Context(), "k", test.reader, CreateOptions{}); !errors.Is(err, test.want) {
				t.Fatalf("got %v, want %v", err, test.want)
			}
			if test.want == nil {
				wantBytes(t, cl.blob("k"), content)
			} else {
				wantBytes(t, cl.blob("k"), nil)
			}
		})
	}
}

func TestDownloadResumesOnlyTheSameVersion(t *testing.T) {
	content := random(1 << 20)
	for want, next := range map[error][]byte{nil: content, ErrChanged: make([]byte, len(content))} {
		cl := newCluster(t)
		a, b := cl.start(), cl.start()
		cl.put("k", content)
		cl.on("downloadBlobChunk", 4, func() error {
			cl.blobs["k"] = next
			return cl.failOver(b)()
		})
		var got bytes.Buffer
		n, err := cl.dial(a, b).Download(t.Context(), "k", &got)
		if !errors.Is(err, want) || (err == nil) != (n == int64(len(content))) {
			t.Fatalf("got %d bytes and %v, want %v", n, err, want)
		}
		wantBytes(t, got.Bytes(), content[:n])
	}
}

func TestDownloadChecksLengthAndWriter(t *testing.T) {
	cl := newCluster(t)
	a := cl.start()
	c := cl.dial(a)
	cl.put("k", random(10))
	r, w := io.Pipe()
	r.Close()
	_, err := c.Download(t.Context(), "k", w)
	wantError(t, err, io.ErrClosedPipe, "")

	for skew, want := range map[int64]string{1: "announced 11 bytes but sent 10", -1: "announced 9 bytes but sent 10"} {
		cl.locked(func() { a.sizeSkew = skew })
		_, err := c.Download(t.Context(), "k", io.Discard)
		wantError(t, err, nil, want)
	}
}

func TestWriteThatZooKeeperLeftInDoubtIsUnconfirmed(t *testing.T) {
	cl := newCluster(t)
	c := cl.dial(cl.start())
	cl.on("deleteBlob", 1, func() error { return fmt.Errorf(": %w", coord.ErrUncertain) })
	wantError(t, c.Delete(t.Context(), "k"), ErrUnconfirmed, coord.ErrUncertain.Error())
}
