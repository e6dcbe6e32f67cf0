package testbed

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAChainsJournalsShowLossOverlapAndPauses(t *testing.T) {
	c := &Chain{t: t, dir: t.TempDir()}
	for name, journal := range map[string]string{
		"c-1.a": "activate 0\nemit 100\nack 110\nemit 200\nactivate 3000\nemit 3000\nack 3010\nemit 4000\nack 4010\nemit 9",
		"c-2.b": "activate 900\nemit 1000\nack 2500\n",
		"c-3.c": "activate 3400\nemit 3500\nack 3510\n",
	} {
		check(t, os.WriteFile(filepath.Join(c.dir, name), []byte(journal), 0o644))
	}
	if lost, overlaps := c.Lost("c-1"), c.Overlaps(); lost != 1 || c.Lost("c-2") != 0 || overlaps != 1 {
		t.Errorf("%d lost and %d overlaps, want 1 of each", lost, overlaps)
	}
	if all, late := c.LongestPause(time.Time{}), c.LongestPause(time.UnixMilli(2600)); all != 2390*time.Millisecond || late != 510*time.Millisecond {
		t.Errorf("the longest pauses are %v and %v", all, late)
	}
}
