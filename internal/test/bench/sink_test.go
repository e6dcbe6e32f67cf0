package bench

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

// A sink is an S3 server that throws the parts of blobs away, and passes all else on to MinIO. A real bucket takes none of
// Nimbo's cores, and this takes little.
type sink struct {
	minio     http.Handler
	discarded atomic.Int64
}

func (k *sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !strings.Contains(r.URL.Path, "/objects/") || !r.URL.Query().Has("uploadId") {
		k.minio.ServeHTTP(w, r)
		return
	}
	size, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Body, make([]byte, 256<<10))
	w.Header().Set("ETag", `"discarded"`)
	if r.Method == http.MethodPut {
		k.discarded.Add(size)
		return
	}
	_, _ = io.WriteString(w, "<CompleteMultipartUploadResult><Bucket>sink</Bucket></CompleteMultipartUploadResult>")
}

// uploadJarToSink has a Nimbo of its own. It checks that each jar has reached the sink, and is on Nimbo's disk.
func (s *session) uploadJarToSink() []float64 {
	endpoint, err := url.Parse(s.s3.Endpoint)
	drive.Must(s.t, err)
	k := &sink{minio: httputil.NewSingleHostReverseProxy(endpoint)}
	server := httptest.NewServer(k)
	defer server.Close()
	own := *s
	own.nimbus = s.newNimbus(map[string]any{"nimbo.s3.endpoint": server.URL})
	s.lead(own.nimbus)
	defer own.nimbus.Kill()
	own.java = s.startDriver(s.t, own.nimbus.settings)
	return repeat(2, func() float64 {
		s.big.renew(s.t)
		k.discarded.Store(0)
		rate := own.sendJar()
		drive.Equal(s.t, "the bytes that reached the sink", k.discarded.Load(), int64(len(s.big.data)))
		copies := own.localCopies()
		drive.Equal(s.t, "local copies", len(copies), 1)
		drive.SameBytes(s.t, "the local copy", readFile(s.t, copies[0]), s.big.data)
		drive.Must(s.t, os.Remove(copies[0]))
		return rate
	})
}
