package limits

import (
	"runtime/debug"
	"syscall"
	"testing"
)

func TestCountFollowsWhatIsScarcest(t *testing.T) {
	var before syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &before); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &before) }()
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))

	count := Count{Most: 100, PerMemory: 16 << 20, PerDescriptors: 4}
	for _, c := range []struct {
		memory      int64
		descriptors uint64
		want        int
	}{{8 << 30, 800, 100}, {512 << 20, 800, 32}, {8 << 30, 256, 64}, {32 << 20, 256, 4}} {
		debug.SetMemoryLimit(c.memory)
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: c.descriptors, Max: before.Max}); err != nil {
			t.Fatal(err)
		}
		if got := count.Now(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
