package loop

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryBacksOffAndLogsARunOfFailuresOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var log strings.Builder
		var pauses []int64
		last := time.Now()
		Every(ctx, slog.New(slog.NewTextHandler(&log, nil)), "job", time.Minute, func(context.Context) error {
			pauses, last = append(pauses, time.Since(last).Milliseconds()), time.Now()
			switch len(pauses) {
			case 1:
				panic("a bug")
			case 9:
				return nil
			case 11:
				stop()
			}
			return errors.New("down")
		})
		if want := []int64{0, 3750, 7500, 15_000, 30_000, 60_000, 60_000, 60_000, 60_000, 60_000, 3750}; !slices.Equal(pauses, want) {
			t.Errorf("paused for %v ms, want %v", pauses, want)
		}
		for text, count := range map[string]int{"job failed": 2, "panic: a bug": 1, "job works again": 1} {
			if strings.Count(log.String(), text) != count {
				t.Errorf("want %q %d times in:\n%s", text, count, &log)
			}
		}
	})
}

func TestRunBacksOffToAFewSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pauses []int64
		last := time.Now()
		Until(t.Context(), slog.New(slog.DiscardHandler), "job", func(context.Context) error {
			pauses = append(pauses, time.Since(last).Milliseconds())
			last = time.Now()
			if len(pauses) == 9 {
				return nil
			}
			return errors.New("down")
		})
		if want := []int64{0, 100, 200, 400, 800, 1600, 3200, 5000, 5000}; !slices.Equal(pauses, want) {
			t.Errorf("paused for %v ms, want %v", pauses, want)
		}
	})
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		began := time.Now()
		if !Sleep(ctx, time.Second) || Sleep(ctx, time.Hour) || time.Since(began) != time.Minute {
			t.Errorf("wrong result after %v", time.Since(began))
		}
	})
}

func TestSignalsCountAsOne(t *testing.T) {
	s := NewSignal()
	s.Raise()
	s.Raise()
	if len(s) != 1 {
		t.Errorf("%d signals wait", len(s))
	}
}
