package scale

import (
	"fmt"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// BenchmarkSubmitBesideRelease is BenchmarkOneMoreTopology for this tree and for the latest release. Each has a cluster
// of its own on the same ZooKeeper and S3 servers. They take turns, so that a drift in the machine's speed falls on both.
//
//	tree-*, release-*  from the start of submitTopology until Nimbo shows all workers; median and 90th percentile of 41
//	tree/release       the ratio of the medians. The target is at most 1.25
func BenchmarkSubmitBesideRelease(b *testing.B) {
	atBothSizes(b, func(b *testing.B, divisor int) {
		released := testbed.ReleasedBinary(b)
		ensemble := testbed.NewEnsemble(b, 1)
		s3 := testbed.NewS3(b)
		start := func(binary string) *site {
			return newSiteOn(b, drive.NewClusterOn(b, ensemble, s3), binary, 40, 32, 300/divisor)
		}
		sites := map[string]*site{"tree": start(testbed.Binary(b)), "release": start(released)}

		assigned := map[string]timings{}
		for i := range 41 {
			for name, s := range sites {
				assigned[name] = append(assigned[name], s.timeAssignment(fmt.Sprint("one-more-", i), workersEach))
			}
		}
		for name, times := range assigned {
			b.ReportMetric(times.median(), name+"-ms")
			b.ReportMetric(times.quantile(0.9), name+"-p90-ms")
		}
		b.ReportMetric(assigned["tree"].median()/assigned["release"].median(), "tree/release")
	})
}
