package scale

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// BenchmarkManyDownloads has 200 clients download one jar of 100 MiB at once, from a Nimbo that has lost its disk. Nimbo
// would fetch the jar as it starts, so the bucket holds back all content until the clients begin.
//
//	bucket-reads  all bytes that Nimbo read from the bucket since it started, in jars
//	total-s       until the last client has received and compared the last byte
func BenchmarkManyDownloads(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		cluster, proxy := newProxiedCluster(b)
		nimbo, c := cluster.Leader()
		jar := drive.Noise(100 * mib)
		key := drive.JarKey(c.SubmitJar("large", c.PutJar(jar), "{}"))
		nimbo.Terminate()
		nimbo.Wipe()

		held, release := context.WithCancel(b.Context())
		defer release()
		proxy.Intercept(func(r *http.Request) testbed.Fault {
			if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/objects/") {
				<-held.Done()
			}
			return testbed.Pass
		})
		before := proxy.BytesRead()
		nimbo.Start()
		clients := dialMany(b, nimbo.Addr, 200/divisor)
		await(b, "Nimbo to find its store", func() bool {
			_, err := clients[0].GetBlobMeta(b.Context(), key)
			return err == nil
		})

		release()
		took := together(b, len(clients), func(i int) error {
			_, err := download(b.Context(), clients[i], key, jar)
			return err
		})
		read := float64(proxy.BytesRead()-before) / float64(len(jar))
		if read < 1 {
			b.Fatalf("only %.2f of the jar came from the bucket, so it was cached", read)
		}
		b.ReportMetric(read, "bucket-reads")
		b.ReportMetric(took.Seconds(), "total-s")
		b.ReportMetric(float64(len(clients)*len(jar))/mib/took.Seconds(), "MiB/s")
		reportMemory(b, nimbo)
	})
}

// download compares a blob with want as it arrives, and returns how long each chunk took.
func download(ctx context.Context, c *drive.Client, key string, want []byte) (chunks timings, err error) {
	begun, err := c.BeginBlobDownload(ctx, key)
	if err != nil {
		return nil, err
	}
	for rest := want; ; {
		began := time.Now()
		chunk, err := c.DownloadBlobChunk(ctx, begun.Session)
		if err != nil || len(chunk) == 0 && len(rest) == 0 {
			return chunks, err
		}
		chunks.since(began)
		if len(chunk) == 0 || !bytes.HasPrefix(rest, chunk) {
			return nil, fmt.Errorf("%s is wrong in the chunk of %d bytes at %d", key, len(chunk), len(want)-len(rest))
		}
		rest = rest[len(chunk):]
	}
}
