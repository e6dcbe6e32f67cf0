package security

import (
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

func TestOnlyAdminsDrain(t *testing.T) {
	s := newSite(t, settings{"nimbus.users": []string{"alice"}})
	ctx := t.Context()
	host := drive.StartSupervisor(t, s.ZK, drive.SupervisorConfig{ID: "node", Storm1: true}).Host
	admin, alice := s.as("admin"), s.as("alice")
	s.await("the host to be drained", func() bool { return admin.Own().NimboSetDrained(ctx, host, true) == nil })

	drive.Throws[denial](t, alice.Own().NimboSetDrained(ctx, host, false))
	drive.Throws[denial](t, alice.Own().NimboSetDrained(ctx, "unknown", true))
	drive.Mentions(t, must(alice.Own().NimboListSupervisors(ctx))(t), `"state":"drained"`)
	drive.Throws[denial](t, failure(s.as("bob").Own().NimboListSupervisors(ctx)))
}
