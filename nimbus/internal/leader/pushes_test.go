package leader

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/metrics"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestPushToAStalledSupervisorMakesWay(t *testing.T) {
	t.Parallel()
	listeners := map[string]*net.TCPListener{}
	infos := map[string]*wire.SupervisorInfo{}
	for _, node := range []string{"stalled", "next"} {
		l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		defer l.Close()
		drive.Must(t, l.SetDeadline(time.Now().Add(drive.Patience)))
		listeners[node] = l
		infos[node] = &wire.SupervisorInfo{Hostname: "127.0.0.1", ServerPort: new(int32(l.Addr().(*net.TCPAddr).Port))}
	}
	known := &supervisors{}
	known.byNode.Store(&infos)
	view := func(context.Context, string) (*wire.SupervisorAssignments, error) {
		return &wire.SupervisorAssignments{}, nil
	}
	p := newPushes(&fence{ctx: t.Context(), log: quiet}, known, rpc.Options{}, metrics.NewNimbus(metrics.NewStore()), view)
	p.slots = make(chan struct{}, 1)

	blamed := make(chan error)
	go func() { blamed <- p.send("stalled", "stalled") }()
	defer must(listeners["stalled"].Accept()).Close()
	p.start(map[string]string{"next": "next"})
	defer must(listeners["next"].Accept()).Close()
	drive.Must(t, <-blamed)
}
