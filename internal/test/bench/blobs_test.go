package bench

import (
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// quiet writes out what earlier work left in the page cache, so that the next transfer does not pay for it.
func quiet() { syscall.Sync() }

// withBig has a big blob stored while it repeats the work.
func (s *session) withBig(once func(key string) float64) []float64 {
	key, purge := s.name(), s.noteObjects()
	s.big.renew(s.t)
	s.java.time("upload", s.big.path, key)
	quiet()
	samples := repeat(2, func() float64 { return once(key) })
	s.java.time("delete", key)
	purge(s.big, 1)
	return samples
}

func (s *session) download() []float64 {
	return s.withBig(func(key string) float64 { return s.big.rate(s.java.time("download", s.big.path, key)) })
}

// coldDownload takes the local copy away each time. That it comes back shows that Nimbo went to the bucket.
func (s *session) coldDownload() []float64 {
	return s.withBig(func(key string) float64 {
		var copies []string
		testbed.Eventually(s.t, drive.Patience, "Nimbo's local copy", func() bool {
			copies = s.localCopies()
			return len(copies) > 0
		})
		quiet()
		for _, file := range copies {
			drive.Must(s.t, os.Remove(file))
		}
		took := s.java.time("download", s.big.path, key)
		testbed.Eventually(s.t, drive.Patience, "the local copy to come back from the bucket", func() bool {
			return slices.Equal(s.localCopies(), copies)
		})
		return s.big.rate(took)
	})
}

func (s *session) copiesDir() string { return filepath.Join(s.nimbus.dir, "blobs", "nimbo") }

// localCopies returns the paths of Nimbo's complete copies of the big content.
func (s *session) localCopies() (paths []string) {
	entries, err := os.ReadDir(s.copiesDir())
	drive.Must(s.t, err)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && blobstore.IsObject(entry.Name()) && info.Size() == int64(len(s.big.data)) {
			paths = append(paths, filepath.Join(s.copiesDir(), entry.Name()))
		}
	}
	return paths
}

func (s *session) upload() []float64 {
	return repeat(1, func() float64 { return s.big.rate(s.createAndDelete(s.big, 1)) })
}

func (s *session) create() []float64 {
	return repeat(5, func() float64 { return inMillis(s.createAndDelete(s.small, scaled(smallBatch))) })
}

// smallBatch is the number of small creates in a repetition.
const smallBatch = 100

// createAndDelete returns the median time that n blobs took to create.
func (s *session) createAndDelete(c *content, n int) time.Duration {
	keys, purge := s.manyNames(n), s.noteObjects()
	files := c.forEach(s.t, keys)
	quiet()
	took := s.java.onKeys("upload", files, keys)
	s.checkBlobs(c, files, keys)
	s.java.time("delete", keys...)
	purge(c, n)
	return took
}

// checkBlobs reads the latest uploads back. The idle server keeps only their lengths.
func (s *session) checkBlobs(c *content, files string, keys []string) {
	if s.server == idle {
		drive.Equal(s.t, "the length of the last upload", s.idle.uploaded.Load(), int64(len(c.data)))
		return
	}
	s.java.onKeys("download", files, keys)
}

// uploadJar checks each jar where it is stored, since no call reads the inbox.
func (s *session) uploadJar() []float64 {
	return repeat(2, func() float64 {
		s.big.renew(s.t)
		defer s.noteObjects()(s.big, 1)
		return s.sendJar()
	})
}

// uploadJarAgain ends by checking that all of the uploads have left one object.
func (s *session) uploadJarAgain() []float64 {
	s.big.renew(s.t)
	defer s.noteObjects()(s.big, 1)
	return repeat(2, s.sendJar)
}

func (s *session) sendJar() float64 {
	quiet()
	took, location := s.java.uploadJar(s.big)
	if s.server == idle {
		s.checkBlobs(s.big, "", nil)
	}
	s.purgeInbox(s.big, location)
	return s.big.rate(took)
}

// purgeInbox checks and removes a jar in Storm's inbox, where it would stay for an hour.
func (s *session) purgeInbox(jar *content, location string) {
	if s.server == storm {
		drive.SameBytes(s.t, "the jar in the inbox", readFile(s.t, location), jar.data)
		drive.Must(s.t, os.Remove(location))
	}
}

// noteObjects returns a function that checks that Nimbo's bucket has since gained n objects with the content. It then
// removes them and their local copies, because Nimbo would keep a deleted blob for a day, and a jar for an hour.
func (s *session) noteObjects() (purge func(c *content, n int)) {
	if s.server != nimbo {
		return func(*content, int) {}
	}
	cluster := s.nimbus.cluster
	before := cluster.Objects("objects/")
	return func(c *content, n int) {
		found := 0
		for name, object := range cluster.Objects("objects/") {
			if _, old := before[name]; old || object.Size != int64(len(c.data)) {
				continue
			}
			found++
			s.checkAndRemove(cluster.Bucket, object.Key, c)
			drive.Must(s.t, os.RemoveAll(filepath.Join(s.copiesDir(), path.Base(name))))
		}
		drive.Equal(s.t, "new objects in the bucket", found, n)
	}
}

func (s *session) checkAndRemove(bucket, key string, c *content) {
	got := make([]byte, len(c.data))
	s.readRanges(bucket, key, got)
	drive.SameBytes(s.t, "the object "+key, got[stampSize:], c.data[stampSize:])
	drive.Must(s.t, s.s3.Client().RemoveObject(s.t.Context(), bucket, key, minio.RemoveObjectOptions{}))
}

func (s *session) bigMeta() []float64 {
	return s.withBig(func(key string) float64 { return s.meta([]string{key}) })
}

func (s *session) smallMeta() []float64 {
	keys := s.manyNames(s.crowd)
	files := s.small.forEach(s.t, keys)
	s.java.onKeys("upload", files, keys)
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	s.checkBlobs(s.small, files, keys[:scaled(smallBatch)])
	quiet()
	return repeat(2, func() float64 { return s.meta(keys) })
}

func (s *session) meta(keys []string) float64 {
	batch := time.Duration(scaled(400)) * time.Millisecond
	return inMillis(s.java.onKeys("meta", strconv.FormatInt(batch.Nanoseconds(), 10), keys))
}
