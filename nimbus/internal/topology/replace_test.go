package topology

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestWhichSubmitsReplaceARunningTopology(t *testing.T) {
	plain := &Topology{Definition: prepared(t, "{}", `{"nimbo.deploy": "stale"}`)}
	willing := &Topology{Definition: prepared(t, "{}", `{"nimbo.replace": "true"}`)}
	for _, c := range []struct {
		running    *Topology
		conf, want string
	}{
		{plain, `{"nimbo.replace": true}`, "<nil>"},
		{willing, `{}`, "<nil>"},
		{willing, `{"nimbo.replace": false}`, "<nil>"},
		{willing, `{"nimbo.replace"`, "<nil>"},
		{willing, `{"nimbo.replace": true}`, "&{ 2 65}"},
		{plain, `{"nimbo.deploy": "t", "nimbo.deploy.wait.secs": "30", "nimbo.deploy.probation.secs": 0}`, "&{t 30 0}"},
		{plain, `{"nimbo.deploy": "t", "nimbo.deploy.wait.secs": 0}`, "&{t 2 65}"},
		{plain, `{"nimbo.deploy": "t", "nimbo.deploy.wait.secs": -1}`, "nimbo.deploy.wait.secs must be"},
		{plain, `{"nimbo.deploy": "t", "nimbo.deploy.probation.secs": 1e12}`, "nimbo.deploy.probation.secs must be"},
		{plain, `{"nimbo.deploy": "t", "nimbo.deploy.probation": 1}`, `"nimbo.deploy.probation" is neither`},
		{plain, `{"nimbo.deploy": []}`, "nimbo.deploy must be"},
	} {
		options, err := ReadDeployOptions(c.conf, c.running)
		if got := fmt.Sprint(options); got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got %s, %v", c.conf, got, err)
		}
	}
}

func TestManifestsOfADeployHaveTheRestingNameAndStatus(t *testing.T) {
	const active, inactive = wire.TopologyStatus_ACTIVE, wire.TopologyStatus_INACTIVE
	for phase, replaces := range map[DeployPhase]string{DeployDraining: "v1", DeployRollingBack: "v1", DeployFinishing: ""} {
		d := &Deploy{Name: "job", Old: "v1", New: "v2", OldStatus: active, NewStatus: active, Steps: []DeployStep{{Phase: phase}}}
		for id, want := range map[string]string{"v1": "", "v2": replaces} {
			m := NewManifest(&Topology{ID: id, Base: &wire.StormBase{Name: "job-standby", Status: inactive}, Deploy: d}, Manifest{})
			if m.Name != "job" || m.Base.Name != "job" || m.Base.Status != active || m.Replaces != want {
				t.Errorf("%s while %s: %+v", id, phase, m)
			}
		}
	}
}
