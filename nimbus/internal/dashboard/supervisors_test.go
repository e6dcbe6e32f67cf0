package dashboard

import (
	"net/http"
	"testing"

	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestOnlyTheLeaderCallsASupervisorReadyOrBlacklisted(t *testing.T) {
	c := &cluster{t: t}
	c.get("/supervisors", http.StatusOK).says("No supervisor is running")

	c.supervisors = map[string]*wire.SupervisorInfo{
		"one":   {Hostname: "a-flaky", Meta: []int64{6700}},
		"two":   {Hostname: "b-sound", Meta: []int64{6700, 6701}, ResourcesMap: map[string]float64{"memory.mb": 2048, "cpu.pcore.percent": 400}},
		"three": {Hostname: "c-idle", Meta: []int64{6700}},
	}
	c.hosts.Drained = []string{"c-idle", "d-off"}
	c.get("/supervisors", http.StatusOK).omits("ready", "pill blacklisted").
		says("Slots4", "Free slots3", "a-flaky", "live", "0 of 1 – –", "b-sound", "live", "0 of 2", "0% of 400%", "0 B of 2.0 GiB").
		says("c-idle", "drained", "d-off no supervisor", "nimbo undrain d-off", "drained", "cannot tell", "nimbo supervisors")

	c.hosts.Blacklisted = func(host string) bool { return host != "b-sound" }
	c.get("/supervisors", http.StatusOK).says("a-flaky", "blacklisted", "b-sound", "ready", "c-idle", "drained").omits("cannot tell")
	c.get("/supervisors?q=blacklisted", http.StatusOK).says("1 of 4", "a-flaky").omits("b-sound")
}
