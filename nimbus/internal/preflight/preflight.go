// Package preflight is `nimbo nimbus --check`, which tests what a Nimbus needs in order to start. It serves nothing, leaves
// no state behind and takes no lock, so it is safe beside a running Nimbo or Java Nimbus.
package preflight

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
)

const stepTimeout = 15 * time.Second

// A step is one section of the report.
type step struct {
	title string
	// reads holds the prefixes of the settings that say where the step goes. If one is refused the step is skipped,
	// or it would try a default that the operator did not mean.
	reads []string
	run   func(*check, context.Context)
}

var steps = []step{
	{"Security", nil, bounded((*check).security)},
	{"Network", nil, bounded((*check).network)},
	{"Local files", []string{"storm.local.dir", "blobstore.dir"}, bounded((*check).localFiles)},
	{"ZooKeeper", []string{"storm.zookeeper."}, bounded((*check).zooKeeper)},
	{"Bucket", []string{"nimbo.store.url", "nimbo.s3."}, (*check).bucket}, // which bounds each of its requests
	{"Store", nil, bounded((*check).pairing)},
	{"Java Nimbus", nil, bounded((*check).handover)},
}

func bounded(run func(*check, context.Context)) func(*check, context.Context) {
	return func(c *check, ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		run(c, ctx)
	}
}

// check holds what the steps so far have found to work.
type check struct {
	report
	review   *conf.Review
	settings *conf.Settings
	zk       coord.Client     // nil unless ZooKeeper can be read
	store    *blobstore.Store // nil unless ZooKeeper and the bucket passed
}

// Run writes a report to out as it goes, and fails if it found a problem.
func Run(ctx context.Context, source conf.Source, out io.Writer) error {
	review := conf.ReviewNimbus(source)
	c := &check{report: report{out: out}, review: review, settings: review.Settings}
	defer func() {
		if c.zk != nil {
			_ = c.zk.Close()
		}
	}()
	c.configuration()
	for _, s := range steps {
		c.section(s.title)
		if c.settings == nil || review.Refuses(s.reads...) {
			c.say(skipped, "put the settings right first")
			continue
		}
		s.run(c, ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if c.failures > 0 {
		return fmt.Errorf("the check found %s", english.Plural(c.failures, "problem", ""))
	}
	_, err := fmt.Fprintln(out, "\nThe check found no problem.")
	return err
}
