package leader

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/options"
)

// Pools keeps the users' pools, and reads them again when they have expired.
type Pools struct {
	read   func() (options.Pools, []string, error) // nil if the scheduler has none
	expiry time.Duration
	log    *slog.Logger

	mu      sync.Mutex
	pools   options.Pools
	readAt  time.Time
	notes   []string // of the last read
	problem string
}

// NewPools returns those that the settings name.
func NewPools(settings *conf.Settings, log *slog.Logger) *Pools {
	return &Pools{
		read: settings.Options.Scheduling.ReadPools, log: log, notes: settings.Warnings,
		expiry: cmp.Or(seconds(settings.Storm, "scheduler.config.cache.expiration.secs"), time.Minute),
	}
}

// Current returns pools that are never modified. While their file is malformed, it returns the last good ones.
func (p *Pools) Current() options.Pools {
	if p == nil || p.read == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.readAt) < p.expiry {
		return p.pools
	}
	p.readAt = time.Now()
	pools, notes, err := p.read()
	for _, note := range notes {
		if !slices.Contains(p.notes, note) {
			p.log.Warn(note)
		}
	}
	p.notes = notes
	if err == nil {
		p.pools = pools
		p.problem = ""
	} else if err.Error() != p.problem {
		p.problem = err.Error()
		p.log.Error("keeping the users' pools as they were", "error", err)
	}
	return p.pools
}
