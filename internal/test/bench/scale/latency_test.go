package scale

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const (
	s3Delay     = 20 * time.Millisecond
	createsEach = 50
)

// BenchmarkSlowBucket adds 20 ms to each S3 request. A figure called "near" is without that, through the same proxy, and
// one called "far" is with it.
//
//	up-*-ms    the reply to an upload's chunk of 300 KiB, over three blobs of 128 MiB; median and 99th percentile
//	down-*-ms  the same for the chunks of their downloads, from the local copy
//	creates/s  of blobs of 1 KiB by 64 clients, far
//	s3-puts/s  of 1 KiB by as many S3 clients, far. A create is two PUTs in turn, so half of this is its ceiling
func BenchmarkSlowBucket(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		cluster, proxy := newProxiedCluster(b)
		nimbo, c := cluster.Leader()
		data := drive.Noise(128 * mib / divisor)
		c.Put("warm-up", data)

		chunks := map[string]timings{}
		for round := range 3 { // in turns, so that a drift in the machine's speed falls on both
			for name, delay := range map[string]time.Duration{"near": 0, "far": s3Delay} {
				proxy.Delay(delay)
				key := fmt.Sprint(name, round)
				copy(data, key+"  ") // or it would share the last one's object
				chunks["up-"+name] = append(chunks["up-"+name], upload(b, c, key, data)...)
				down, err := download(b.Context(), c, key, data)
				drive.Must(b, err)
				chunks["down-"+name] = append(chunks["down-"+name], down...)
			}
		}
		for name, times := range chunks {
			b.ReportMetric(times.median(), name+"-ms")
			b.ReportMetric(times.quantile(0.99), name+"-p99-ms")
		}

		proxy.Delay(s3Delay)
		b.ReportMetric(putRate(b, cluster.S3, proxy, 64/divisor), "s3-puts/s")
		b.ReportMetric(createRate(b, dialMany(b, nimbo.Addr, 64/divisor)), "creates/s")
	})
}

// upload creates a blob, and returns how long each chunk took.
func upload(b *testing.B, c *drive.Client, key string, data []byte) (chunks timings) {
	session := c.Begin(key)
	for chunk := range slices.Chunk(data, drive.Chunk) {
		began := time.Now()
		drive.Must(b, c.UploadBlobChunk(b.Context(), session, chunk))
		chunks.since(began)
	}
	drive.Must(b, c.FinishBlobUpload(b.Context(), session))
	return chunks
}

func createRate(b *testing.B, clients []*drive.Client) float64 {
	count := len(clients) * createsEach
	perSecond := rate(b, len(clients), count, func(client, i int) error { return clients[client].TryPut(blobKey(i), blobContent(i)) })
	for i := range count {
		drive.SameBytes(b, blobKey(i), clients[0].Get(blobKey(i)), blobContent(i))
	}
	return perSecond
}

func putRate(b *testing.B, s3 *testbed.S3, proxy *testbed.S3Proxy, clients int) float64 {
	transport := &http.Transport{MaxIdleConnsPerHost: clients}
	defer transport.CloseIdleConnections()
	client, err := minio.New(strings.TrimPrefix(proxy.Endpoint, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(s3.AccessKey, s3.SecretKey, ""), Region: "us-east-1", Transport: transport,
	})
	drive.Must(b, err)
	bucket := s3.NewBucket(b)
	return rate(b, clients, 2*clients*createsEach, func(_, i int) error {
		data := blobContent(i)
		_, err := client.PutObject(b.Context(), bucket, blobKey(i), bytes.NewReader(data), int64(len(data)),
			minio.PutObjectOptions{DisableContentSha256: true})
		return err
	})
}
