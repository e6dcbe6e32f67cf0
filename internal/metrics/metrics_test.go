package metrics

import (
	"testing"
	"time"
)

func TestCallAllocatesNothing(t *testing.T) {
	n := NewNimbus(NewStore())
	method := n.Method("downloadBlobChunk")
	allocations := testing.AllocsPerRun(100, func() {
		n.Downloaded.Add(1 << 20)
		method.Called(time.Now(), OK)
	})
	if allocations != 0 {
		t.Errorf("measuring a call makes %v allocations", allocations)
	}
}

func TestServersShareNothing(t *testing.T) {
	busy, idle := NewNimbus(NewStore()), NewNimbus(NewStore())
	busy.Uploaded.Add(7)
	for n, want := range map[*Nimbus]float64{busy: 7, idle: 0} {
		families, err := n.Gather()
		got := -1.0
		for _, family := range families {
			if family.GetName() == "nimbo_uploaded_bytes_total" {
				got = family.Metric[0].Counter.GetValue()
			}
		}
		if err != nil || got != want {
			t.Errorf("got %v bytes and %v, want %v", got, err, want)
		}
	}
}

func BenchmarkCalled(b *testing.B) {
	method := NewNimbus(NewStore()).Method("getBlobMeta")
	for b.Loop() {
		method.Called(time.Now(), OK)
	}
}
