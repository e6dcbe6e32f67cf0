package transfer

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

const (
	// redrawInterval is also how long a transfer runs before it shows anything.
	redrawInterval = 500 * time.Millisecond
	logInterval    = 10 * time.Second
	eraseLine      = "\r\x1b[K"
	// maxLabel keeps the line within 80 columns. One that wraps cannot be redrawn.
	maxLabel = 30
)

// A meter keeps a progress line on standard error, if that is a terminal. It counts the bytes written to it.
type meter struct {
	label string
	total int64 // zero if unknown
	done  atomic.Int64
	stop  func() // erases the line
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func canRedraw() bool { return isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb" }

func startMeter(label string, total int64) *meter {
	m := &meter{label: label, total: total, stop: func() {}}
	if start := time.Now(); canRedraw() {
		m.stop = Report(func() string { return m.line(time.Since(start)) })
	}
	return m
}

// Report shows progress on standard error until stop is called: as one line that is redrawn, or in a log now and then.
func Report(line func() string) (stop func()) {
	interval, before, after := logInterval, "", "\n"
	if canRedraw() {
		interval, before, after = redrawInterval, eraseLine, ""
	}
	quit, erased := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(erased)
		for erase := ""; ; erase = before {
			select {
			case <-time.After(interval):
				fmt.Fprint(os.Stderr, before, line(), after)
			case <-quit:
				fmt.Fprint(os.Stderr, erase)
				return
			}
		}
	}()
	return func() {
		close(quit)
		<-erased
	}
}

func (m *meter) Write(p []byte) (int, error) {
	m.done.Add(int64(len(p)))
	return len(p), nil
}

func (m *meter) line(elapsed time.Duration) string {
	done := m.done.Load()
	amount := humanize.IBytes(uint64(done))
	if m.total > 0 {
		amount += fmt.Sprintf(" of %s (%d%%)", humanize.IBytes(uint64(m.total)), done*100/m.total)
	}
	return fmt.Sprintf("%.*s: %s, %s/s", maxLabel, m.label, amount, humanize.IBytes(uint64(float64(done)/elapsed.Seconds())))
}
