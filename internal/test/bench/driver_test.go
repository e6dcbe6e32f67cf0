package bench

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

// A driver is a running java/Driver.java, which lists the commands.
type driver struct {
	t       *testing.T
	in, out *os.File
	answers *bufio.Reader
}

func (r *run) startDriver(t *testing.T, settings map[string]any) *driver {
	in, out := r.install.StartJava(t, settings, r.classes, "Driver")
	d := &driver{t: t, in: in, out: out, answers: bufio.NewReader(out)}
	d.time("delete", "none") // waits for the JVM, so that its start overlaps no measurement
	return d
}

func (d *driver) send(words ...string) {
	_, err := fmt.Fprintln(d.in, strings.Join(words, "\t"))
	drive.Must(d.t, err)
}

func (d *driver) receive() []string {
	drive.Must(d.t, d.out.SetReadDeadline(time.Now().Add(10*time.Minute)))
	line, err := d.answers.ReadString('\n')
	if err != nil {
		d.t.Fatalf("the Java client did not answer: %v", err)
	}
	return strings.Split(strings.TrimSuffix(line, "\n"), "\t")
}

// time runs a command, and returns the median of the times that it took for its keys.
func (d *driver) time(command string, args ...string) time.Duration {
	d.send(append([]string{command}, args...)...)
	var times []time.Duration
	for _, word := range d.receive() {
		times = append(times, d.duration(word))
	}
	return median(times)
}

// onKeys is time for a command that takes one argument before its keys.
func (d *driver) onKeys(command, arg string, keys []string) time.Duration {
	return d.time(command, append([]string{arg}, keys...)...)
}

func (d *driver) uploadJar(jar *content) (took time.Duration, location string) {
	d.send("jar", jar.path)
	answer := d.receive()
	return d.duration(answer[0]), answer[1]
}

func (d *driver) duration(nanos string) time.Duration {
	n, err := strconv.ParseInt(nanos, 10, 64)
	drive.Must(d.t, err)
	return time.Duration(n)
}
