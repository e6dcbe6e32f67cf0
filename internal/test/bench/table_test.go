package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

type (
	cell    struct{ title, server string }
	results map[cell][]float64
	unit    string
)

const (
	rate      unit = "MiB/s" // the one of which more is better
	millis    unit = "ms"
	mebibytes unit = "MiB"
)

func (c *content) rate(took time.Duration) float64 {
	return float64(len(c.data)) / (1 << 20) / took.Seconds()
}

func inMillis(d time.Duration) float64 { return d.Seconds() * 1000 }

func median[T float64 | time.Duration](samples []T) T {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// figure rounds to three digits, but keeps all that are before the point.
func figure(x float64) string {
	if x >= 100 || x <= 0 {
		return humanize.Comma(int64(math.Round(x)))
	}
	return strconv.FormatFloat(x, 'f', 2-int(math.Floor(math.Log10(x))), 64)
}

func (u unit) format(samples []float64) string {
	switch len(samples) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("%s %s", figure(samples[0]), u)
	}
	return fmt.Sprintf("%s %s (%s–%s)", figure(median(samples)), u, figure(slices.Min(samples)), figure(slices.Max(samples)))
}

// table leaves blank what was not measured.
func table(rows []row, measured results) string {
	var out strings.Builder
	out.WriteString("| Work | Storm | Nimbo | Idle server | MinIO | Ratio |\n|---|---|---|---|---|---|\n")
	for _, r := range rows {
		cells := []string{r.title}
		for _, server := range servers {
			cells = append(cells, r.unit.format(measured[cell{r.title, server}]))
		}
		ratio := ""
		if r.baseline != "" {
			cells[1] = "as above"
		}
		theirs, ours := measured[cell{cmp.Or(r.baseline, r.title), storm}], measured[cell{r.title, nimbo}]
		if len(theirs) > 0 && len(ours) > 0 {
			better := median(theirs) / median(ours)
			if r.unit == rate {
				better = median(ours) / median(theirs)
			}
			ratio = figure(better) + "×"
		}
		fmt.Fprintf(&out, "| %s |\n", strings.Join(append(cells, ratio), " | "))
	}
	return out.String()
}

func TestTable(t *testing.T) {
	rows := []row{
		{title: "warm", unit: rate},
		{title: "cold", unit: rate, baseline: "warm"},
		{title: "call", unit: millis},
		{title: "size", unit: mebibytes},
	}
	lines := strings.Split(table(rows, results{
		{"warm", storm}: {500, 300, 400}, {"warm", nimbo}: {1600}, {"warm", idle}: {3000},
		{"cold", nimbo}: {400, 600}, {"cold", directS3}: {1400},
		{"call", storm}: {84}, {"call", nimbo}: {0.05},
		{"size", nimbo}: {20},
	}), "\n")
	drive.Equal(t, "the table", lines[2:], []string{
		"| warm | 400 MiB/s (300–500) | 1,600 MiB/s | 3,000 MiB/s |  | 4.00× |",
		"| cold | as above | 500 MiB/s (400–600) |  | 1,400 MiB/s | 1.25× |",
		"| call | 84.0 ms | 0.0500 ms |  |  | 1,680× |",
		"| size |  | 20.0 MiB |  |  |  |",
		"",
	})
}
