package bench

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

func (r *run) describeVersions() string {
	var out strings.Builder
	for _, program := range slices.Sorted(maps.Keys(r.versions)) {
		fmt.Fprintf(&out, "- %s: %s\n", program, r.versions[program])
	}
	return out.String() + "- Go: " + runtime.Version()
}

func describeMachine(t *testing.T) string {
	processor := cmp.Or(procField(t, "/proc/cpuinfo", "model name"), runtime.GOARCH)
	load, _, _ := strings.Cut(string(readFile(t, "/proc/loadavg")), " ")
	return fmt.Sprintf("- Machine: %d × %s, %.0f GiB, %s; load average %s at the start\n- Data: on %s, in TMPDIR",
		runtime.NumCPU(), processor, procKiB(t, "/proc/meminfo", "MemTotal")/(1<<20), firstLine(t, "uname", "-sr"), load,
		strings.Fields(output(t, "df", "--output=fstype", os.TempDir()))[1])
}

// procField returns the value in a file's first "name: value" line, or nothing.
func procField(t *testing.T, path, name string) string {
	for line := range strings.Lines(string(readFile(t, path))) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func procKiB(t *testing.T, path, name string) float64 {
	kib, err := strconv.ParseFloat(strings.TrimSuffix(procField(t, path, name), " kB"), 64)
	drive.Must(t, err)
	return kib
}

func output(t *testing.T, program string, args ...string) string {
	out, err := exec.Command(program, args...).Output()
	if err != nil {
		t.Fatalf("%s %q: %v", program, args, err)
	}
	return string(out)
}

func firstLine(t *testing.T, program string, args ...string) string {
	line, _, _ := strings.Cut(output(t, program, args...), "\n")
	return line
}
