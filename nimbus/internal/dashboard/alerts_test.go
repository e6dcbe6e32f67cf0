package dashboard

import (
	"testing"

	"github.com/nimbo-project/nimbo/nimbus/internal/status"
)

func TestAFailedCheckOfTopologiesIsAnAlert(t *testing.T) {
	if alerts := storeAlerts(&status.Status{Unchecked: "no answer"}, nil); len(alerts) != 1 || alerts[0].Detail != "no answer" {
		t.Errorf("got %+v", alerts)
	}
}
