package state

import (
	"bytes"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func TestSupervisorWithImpossiblePortsCountsAsAbsent(t *testing.T) {
	zk, err := coord.OpenEmbedded(filepath.Join(t.TempDir(), "state.db"))
	succeed(t, err)
	defer zk.Close()
	succeed(t, coord.MakeDirs(t.Context(), zk, supervisorsDir))
	var every []int64
	for port := range int64(65535) {
		every = append(every, port+1)
	}
	for id, ports := range map[string][]int64{
		"none": {}, "usual": {6700, 6701}, "every": every,
		"too-many": slices.Concat(every, []int64{6700}), "zero": {6700, 0}, "negative": {-1}, "high": {65536},
	} {
		data, err := wire.Marshal(&wire.SupervisorInfo{Hostname: id, Meta: ports})
		succeed(t, err)
		succeed(t, zk.Multi(t.Context(), coord.Create(supervisorsDir+"/"+id, data)))
	}

	var log bytes.Buffer
	s := New(zk, slog.New(slog.NewTextHandler(&log, nil)))
	for range 2 {
		live, err := s.Supervisors(t.Context())
		succeed(t, err)
		if ids := slices.Sorted(maps.Keys(live)); !slices.Equal(ids, []string{"every", "none", "usual"}) {
			t.Fatalf("the live supervisors are %v", ids)
		}
		if ports := live["usual"].Meta; !slices.Equal(ports, []int64{6700, 6701}) {
			t.Errorf("the usual one has ports %v", ports)
		}
	}
	for _, reason := range []string{"offers 65536 ports", "offers port 0,", "offers port -1,", "offers port 65536,"} {
		if n := strings.Count(log.String(), reason); n != 1 {
			t.Errorf("%q is logged %d times:\n%s", reason, n, &log)
		}
	}
}
