package blobsync

import (
	"encoding/binary"
	"slices"
)

// holdings is the complete copies that a Nimbus claims to have.
type holdings struct {
	sizes   map[string]int64 // by object
	bytes   int64
	claims  [shards][]claim // sorted
	encoded [shards][]byte  // nil for a shard that has changed
}

func (h *holdings) set(object string, size int64) {
	old, held := h.sizes[object]
	h.sizes[object] = size
	h.bytes += size - old
	if !held {
		c := claimOf(object)
		i, _ := slices.BinarySearch(h.claims[c.shard()], c)
		h.claims[c.shard()] = slices.Insert(h.claims[c.shard()], i, c)
		h.encoded[c.shard()] = nil
	}
}

func (h *holdings) remove(object string) {
	size, held := h.sizes[object]
	if !held {
		return
	}
	delete(h.sizes, object)
	h.bytes -= size
	c := claimOf(object)
	i, _ := slices.BinarySearch(h.claims[c.shard()], c)
	h.claims[c.shard()] = slices.Delete(h.claims[c.shard()], i, i+1)
	h.encoded[c.shard()] = nil
}

// lists returns the data of each shard's node. It encodes only those that have changed.
func (h *holdings) lists() [shards][]byte {
	for shard, claims := range h.claims {
		if h.encoded[shard] != nil {
			continue
		}
		list := make([]byte, 0, 8*len(claims))
		for _, c := range claims {
			list = binary.BigEndian.AppendUint64(list, uint64(c))
		}
		h.encoded[shard] = list
	}
	return h.encoded
}
