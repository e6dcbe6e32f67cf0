package preflight

import (
	"context"
	"log/slog"

	"github.com/nimbo-project/nimbo/internal/transport"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

var quiet = slog.New(slog.DiscardHandler)

func (c *check) configuration() {
	c.section("Settings")
	for _, text := range c.review.Refused {
		c.say(failed, text)
	}
	if len(c.review.Refused) == 0 {
		c.say(passed, "none is refused")
	}
	for _, text := range c.review.Warnings {
		c.say(noted, text)
	}
	if c.settings != nil {
		absent, broken := topology.AbsentStorms(c.settings.Storm)
		for _, err := range broken {
			c.say(failed, c.review.Locate(err.Error()))
		}
		for _, text := range absent {
			c.say(noted, c.review.Locate(text)+"; its topologies are accepted, so make sure that the supervisors have it")
		}
	}
	for _, text := range c.review.Ignored {
		c.say(ignored, text)
	}
}

// security reads the keystores and JAAS files that the settings name, and shows the keytabs to the KDC.
func (c *check) security(ctx context.Context) {
	problems := transport.Problems(c.settings)
	if _, err := auth.New(c.settings.Storm); err != nil {
		problems = append(problems, err)
	}
	for _, err := range problems {
		c.say(failed, c.review.Locate(err.Error()))
	}
	if len(problems) == 0 {
		c.say(passed, "load the keystores, JAAS files and authorizer that the accepted settings name")
	}
	if opts, err := transport.ToSupervisor(c.settings); err == nil && opts.SASL != nil && opts.SASL.Kerberos != nil {
		_, err := opts.SASL.Kerberos.Check(ctx)
		c.tried("log in to the KDC as the section StormClient says", err)
	}
	endpoints, _ := transport.NimbusEndpoints(c.settings, nil)
	for _, e := range endpoints {
		if server := e.Transport.SASL; server != nil && server.Acceptor != nil {
			c.tried("log in to the KDC with the keytab of the section StormServer", server.Acceptor.Check(ctx))
		}
	}
}
