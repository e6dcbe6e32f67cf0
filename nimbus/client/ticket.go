package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
)

// Deploy calls submit, which has to submit topologies as this client's user, with conf added to their confs. Each then
// replaces the running topology of its name, if there is one. Storm's Java client takes conf as -c options.
//
// Conf holds a ticket, by which Nimbus knows these deploys. Deploy holds the ticket from before submit is called, which
// makes Nimbus tell Storm's client that a running name is allowed. It passes each step of each deploy to onStep, which
// may be nil and may run while submit does. It returns once submit has returned and the deploys have ended, even if
// submit failed, with the deploys as they were last seen.
//
// The error joins that of submit with those that [Client.FollowDeploy] would give. If the deploys cannot be followed any
// further, the context of submit is cancelled. With [ErrUnsupported] from the start, submit is not called.
func (c *Client) Deploy(
	ctx context.Context, opts DeployOptions, submit func(ctx context.Context, conf map[string]any) error, onStep func(Deploy, DeployStep),
) ([]Deploy, error) {
	t := &ticket{client: c, text: "ticket-" + rand.Text(), onStep: onStep}
	conf, err := t.conf(opts)
	if err == nil {
		_, err = t.hold(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("deploy: %w", err)
	}

	submitting, cancel := context.WithCancel(ctx)
	defer cancel()
	submitted := make(chan error, 1)
	go func() { submitted <- submit(submitting, conf) }()
	err = poll(ctx, func() (bool, error) {
		returned := len(submitted) > 0 // only an answer asked for after that has all the deploys
		underWay, err := t.hold(ctx)
		return returned && !underWay, err
	})
	cancel()
	failures := []error{<-submitted}
	if err != nil {
		failures = []error{fmt.Errorf("follow the deploy: %w", err)}
	}
	for _, d := range t.deploys {
		if err == nil || !d.UnderWay() {
			failures = append(failures, d.outcome())
		}
	}
	return t.deploys, errors.Join(failures...)
}

// A ticket marks the deploys that one submitter causes.
type ticket struct {
	client *Client
	text   string
	onStep func(Deploy, DeployStep)
	// deploys has all that were ever seen, since Nimbus may forget one.
	deploys []Deploy
}

func (t *ticket) conf(opts DeployOptions) (map[string]any, error) {
	wait, probation, err := opts.seconds()
	if err != nil {
		return nil, err
	}
	conf := map[string]any{"nimbo.deploy": t.text}
	if wait >= 0 {
		conf["nimbo.deploy.wait.secs"] = int(wait)
	}
	if probation >= 0 {
		conf["nimbo.deploy.probation.secs"] = int(probation)
	}
	return conf, nil
}

// hold keeps the ticket valid for some seconds more, and reports whether Nimbus has a deploy of it under way.
func (t *ticket) hold(ctx context.Context) (underWay bool, err error) {
	var current []Deploy
	err = t.client.callQuickly(ctx, func(ctx context.Context, nimbus *conn) (err error) {
		current, err = decoded[[]Deploy](nimbus.NimboHoldTicket(ctx, t.text))
		return err
	})
	if err != nil {
		return false, err
	}
	for _, d := range current {
		i := slices.IndexFunc(t.deploys, func(known Deploy) bool { return known.New == d.New })
		if i < 0 {
			i = len(t.deploys)
			t.deploys = append(t.deploys, Deploy{})
		}
		t.deploys[i].update(d, t.onStep)
		underWay = underWay || d.UnderWay()
	}
	return underWay, nil
}
