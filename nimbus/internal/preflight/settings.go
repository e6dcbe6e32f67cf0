package preflight

import (
	"context"
	"log/slog"

	"github.com/nimbo-project/nimbo/internal/transport"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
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
	for _, text := range c.review.Ignored {
		c.say(ignored, text)
	}
}

// security reads the keystores and JAAS files that the settings name.
func (c *check) security(context.Context) {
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
}
