package migrate

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/handover"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestAJavaNimbusStopsANimboOnlyOnceItLeads(t *testing.T) {
	const nimbo, java = wire.LatchDir + "/_c_nimbo@a-latch-0000000001", wire.LatchDir + "/_c_b-latch-0000000002"
	s := newSite(t)
	s.makeNodes(nimbo, wire.NimbusesDir+"/nimbo@a:6627")
	s.wantServing()

	s.makeNodes(java, wire.NimbusesDir+"/b")
	s.wantRefusal("a Java Nimbus is running on b")
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	drive.Must(t, handover.WatchJava(brief, s.zk, slog.New(slog.DiscardHandler)))

	stopped := make(chan error)
	go func() { stopped <- handover.WatchJava(t.Context(), s.zk, slog.New(slog.DiscardHandler)) }()
	drive.Must(t, coord.DeleteTree(t.Context(), s.zk, nimbo))
	if err := <-stopped; !errors.Is(err, handover.ErrJava) {
		t.Errorf("the watch ended with %v", err)
	}
}
