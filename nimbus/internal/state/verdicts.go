package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// maxVerdicts is the most JSON that the node holds before compression, which is enough for some 30,000 topologies.
const maxVerdicts = 4 << 20

// verdicts is the node in which the leader says how the topologies are doing.
type verdicts struct {
	// Latch is the path of the leader's node in the election. The verdicts hold for as long as that exists.
	Latch      string                      `json:"latch"`
	Topologies map[string]topology.Verdict `json:"topologies"`
}

// lastVerdicts spares decoding the node for each call.
type lastVerdicts struct {
	mu    sync.Mutex
	data  []byte
	value verdicts
}

// SetVerdicts returns what stores the verdicts, by topology id, of the leader that owns the latch node. If they do not
// fit, only the states are stored.
func (s *State) SetVerdicts(ctx context.Context, latch string, byID map[string]topology.Verdict) (coord.Op, error) {
	data, err := encodeVerdicts(verdicts{Latch: latch, Topologies: byID})
	if errors.Is(err, ErrTooLarge) {
		brief := make(map[string]topology.Verdict, len(byID))
		for id, v := range byID {
			brief[id] = topology.Verdict{Health: topology.Health{State: v.State}}
		}
		data, err = encodeVerdicts(verdicts{Latch: latch, Topologies: brief})
	}
	if err != nil {
		return coord.Op{}, err
	}
	return s.put(ctx, verdictsNode, data)
}

func encodeVerdicts(v verdicts) ([]byte, error) {
	plain, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	data := wire.Compress(plain)
	if len(plain) > maxVerdicts || len(data) > maxNodeData {
		return nil, ErrTooLarge
	}
	return data, nil
}

// Verdicts returns the latest that a leader has stored, by topology id, and whether it still leads. The caller must not
// modify them. A node that cannot be decoded has none.
func (s *State) Verdicts(ctx context.Context) (byID map[string]topology.Verdict, current bool, err error) {
	node, err := s.zk.Get(ctx, verdictsNode)
	if err != nil {
		return nil, false, unlessGone(err)
	}
	v := s.verdicts.decode(node.Data)
	if v.Latch == "" {
		return nil, false, nil
	}
	_, err = s.zk.Get(ctx, v.Latch)
	return v.Topologies, err == nil, unlessGone(err)
}

func (last *lastVerdicts) decode(data []byte) verdicts {
	last.mu.Lock()
	defer last.mu.Unlock()
	if !bytes.Equal(data, last.data) {
		var v verdicts
		err := wire.Inflate(data, maxVerdicts, func(plain []byte) error { return json.Unmarshal(plain, &v) })
		if err != nil || !isLatch(v.Latch) {
			v = verdicts{}
		}
		last.data = data
		last.value = v
	}
	return last.value
}
