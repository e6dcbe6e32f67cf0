package bench

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

var (
	measureFlag = flag.Bool("measure", false, "run the benchmark")
	rowsFlag    = flag.String("rows", "", "the rows to measure, separated by commas (default all)")
	serversFlag = flag.String("servers", "", "which of storm,nimbo,idle,minio to measure (default all)")
	repsFlag    = flag.Int("reps", 5, "measured repetitions of each row")
	warmUpFlag  = flag.Duration("warmup", 2*time.Second, "the least time for which each row is warmed up")
	scaleFlag   = flag.Float64("scale", 1, "a factor, up to 1, for sizes, counts and the warm-up")
	nimboFlag   = flag.String("nimbo", "", "the absolute path of a nimbo to use instead of building one")
)

// The servers, in the order in which they run.
const (
	storm    = "storm"
	nimbo    = "nimbo"
	idle     = "idle"
	directS3 = "minio"
)

var servers = []string{storm, nimbo, idle, directS3}

func TestMain(m *testing.M) { testbed.MainIsolated(m) }

// A run is what the servers' turns share.
type run struct {
	rows    []row
	results results

	install  *testbed.StormInstall
	classes  string            // of the Java driver
	versions map[string]string // of the programs that have been used

	big, jar, small *content
	crowd           int // how many small blobs make a crowd
}

// content is incompressible bytes, with a copy in a file for the Java driver.
type content struct {
	data []byte
	path string
}

func newContent(t *testing.T, size int) *content {
	c := &content{drive.Noise(size), filepath.Join(t.TempDir(), "content")}
	drive.Must(t, os.WriteFile(c.path, c.data, 0o644))
	return c
}

// stampSize is how many of a content's first bytes tell its versions apart.
const stampSize = 8

// renew makes it bytes that no server has seen, since Nimbo stores equal content once.
func (c *content) renew(t *testing.T) {
	_, _ = rand.Read(c.data[:stampSize])
	file, err := os.OpenFile(c.path, os.O_WRONLY, 0)
	drive.Must(t, err)
	defer file.Close()
	_, err = file.Write(c.data[:stampSize])
	drive.Must(t, err)
}

// forEach returns a directory that has a new version of it for each key. The driver takes that in place of a file.
func (c *content) forEach(t *testing.T, keys []string) string {
	if len(keys) == 1 {
		c.renew(t)
		return c.path
	}
	dir := t.TempDir()
	for _, key := range keys {
		c.renew(t)
		drive.Must(t, os.WriteFile(filepath.Join(dir, key), c.data, 0o644))
	}
	return dir
}

func TestSideBySide(t *testing.T) {
	if !*measureFlag {
		t.Skip("this is `make bench`")
	}
	if *repsFlag < 1 || !(*scaleFlag > 0 && *scaleFlag <= 1) {
		t.Fatal("-reps must be at least 1, and -scale above 0 and at most 1")
	}
	if *nimboFlag != "" {
		testbed.UseBinary(*nimboFlag)
	}
	chosen, machine := choose(t, "-servers", *serversFlag, servers), describeMachine(t)
	r := newRun(t)
	for _, server := range chosen {
		if slices.ContainsFunc(r.rows, func(row row) bool { return row.on(server) }) {
			t.Run(server, func(t *testing.T) { r.measure(t, server) })
		}
	}
	fmt.Printf("\n%s\n%s\n\n%s\n", r.describeVersions(), machine, table(r.rows, r.results))
	fmt.Printf("Medians of %d repetitions, with the least and the greatest. For getBlobMeta and creates, a repetition is the\n"+
		"median of a batch of calls. Memory is read once. A ratio above 1 favours Nimbo.\n\n", *repsFlag)
}

func newRun(t *testing.T) *run {
	r := &run{results: results{}, versions: map[string]string{}, install: testbed.Storm(t), crowd: scaled(2000)}
	var ids []string
	for _, row := range r.allRows() {
		ids = append(ids, row.id)
	}
	ids = choose(t, "-rows", *rowsFlag, slices.Compact(ids))
	r.rows = slices.DeleteFunc(r.allRows(), func(row row) bool { return !slices.Contains(ids, row.id) })
	r.big, r.jar, r.small = newContent(t, bigSize()), newContent(t, jarSize()), newContent(t, 1<<10)
	r.classes = r.install.Compile(t, filepath.Join("java", "Driver.java"))
	r.versions["Storm"] = r.install.Version
	r.versions["Java"] = firstLine(t, r.install.Java(), "--version")
	return r
}

// scaled is at least 2, so that a crowd is one and no size is 0.
func scaled(n int) int { return max(2, int(float64(n)**scaleFlag)) }

func bigSize() int { return scaled(256) << 20 }
func jarSize() int { return scaled(100) << 20 }

// choose returns the known names that a flag lists, or all of them if it is empty.
func choose(t *testing.T, flag, list string, known []string) []string {
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	for _, name := range names {
		if !slices.Contains(known, name) {
			t.Fatalf("%s has %q, which is not one of %s", flag, name, strings.Join(known, ","))
		}
	}
	return slices.DeleteFunc(slices.Clone(known), func(name string) bool { return len(names) > 0 && !slices.Contains(names, name) })
}

// measure is one server's turn.
func (r *run) measure(t *testing.T, server string) {
	s := r.newSession(t, server)
	rows := slices.Clone(r.rows)
	slices.SortStableFunc(rows, func(a, b row) int { return int(a.stage - b.stage) })
	for _, row := range rows {
		if !row.on(server) {
			continue
		}
		work, began := row.work, time.Now()
		if server == directS3 {
			work = row.direct
		}
		samples := work(s)
		r.results[cell{row.title, server}] = samples
		t.Logf("%s: %s, in %v", row.title, row.unit.format(samples), time.Since(began).Round(100*time.Millisecond))
	}
}

// repeat warms up, at least the given number of times, and then returns the measured repetitions.
func repeat(warmUps int, once func() float64) []float64 {
	until := time.Now().Add(time.Duration(float64(*warmUpFlag) * *scaleFlag))
	for i := 0; i < warmUps || time.Now().Before(until); i++ {
		once()
	}
	samples := make([]float64, *repsFlag)
	for i := range samples {
		samples[i] = once()
	}
	return samples
}
