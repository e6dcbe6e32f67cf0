package security

import (
	"maps"
	"slices"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestReplacingTakesTheRightToKill(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	alice, bob, admin := s.as("alice"), s.as("bob"), s.as("admin")
	drive.StartSupervisor(t, s.ZK, drive.SupervisorConfig{ID: "node", Slots: 8, Poll: -1}) // whose workers stay starting
	submit := func(c *drive.Client, name, keys string, credentials map[string]string) error {
		options := &wire.SubmitOptions{InitialStatus: wire.TopologyInitialStatus_ACTIVE, Creds: &wire.Credentials{Creds: credentials}}
		return c.SubmitTopologyWithOpts(ctx, name, c.PutJar(nil), "{"+keys+","+withLogin[1:], drive.WordCount(), options)
	}
	for _, name := range []string{"hers", "taken"} {
		drive.Must(t, submit(alice, name, `"nimbo.replace": true, "topology.readonly.users": ["bob"]`, map[string]string{"key": "of alice"}))
	}

	drive.Throws[denial](t, submit(bob, "hers", `"nimbo.replace": true`, nil), "killTopology", "replace")
	drive.Throws[denial](t, submit(bob, "hers", `"nimbo.deploy": "ticket"`, nil), "killTopology")
	drive.Equal(t, "a standby", alice.Status("hers-standby"), "")

	drive.Must(t, submit(alice, "hers", `"nimbo.deploy": "ticket"`, map[string]string{"more": "of alice"}))
	drive.Must(t, submit(admin, "taken", `"nimbo.deploy": "another"`, nil))
	drive.Equal(t, "what bob's ticket finds", must(bob.Own().NimboHoldTicket(ctx, "ticket"))(t), "[]")
	drive.Mentions(t, must(alice.Own().NimboHoldTicket(ctx, "ticket"))(t), `"name":"hers"`)
	drive.Throws[denial](t, failure(bob.Own().NimboDescribe(ctx, "hers-standby")))
	drive.Throws[denial](t, failure(bob.Own().NimboGetHealth(ctx, "hers-standby")))

	for name, want := range map[string]struct {
		owner       string
		credentials []string
	}{"hers-standby": {"alice", []string{"key", "more"}}, "taken-standby": {"admin", nil}} {
		standby := must(admin.GetTopologySummaryByName(ctx, name))(t)
		drive.Equal(t, "the owner of "+name, standby.GetOwner(), want.owner)
		var stored wire.Credentials
		drive.Must(t, wire.Unmarshal(must(s.ZK.Get(ctx, "/credentials/"+standby.ID))(t).Data, &stored))
		maps.DeleteFunc(stored.Creds, func(key, _ string) bool { return key != "key" && key != "more" })
		drive.Equal(t, "the credentials of "+name, slices.Sorted(maps.Keys(stored.Creds)), want.credentials)
	}
}
