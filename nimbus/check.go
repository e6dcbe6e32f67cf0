package nimbus

import (
	"context"
	"io"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/nimbus/internal/preflight"
)

// Check tries the configuration and all that Run needs, writes a report to out, and fails if it found a problem.
// It serves nothing and makes no store, so it is safe beside a running Nimbus.
func Check(ctx context.Context, source conf.Source, out io.Writer) error {
	return preflight.Run(ctx, source, out)
}
