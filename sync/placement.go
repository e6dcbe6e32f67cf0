package blobsync

import (
	"hash/fnv"
	"maps"
	"slices"
)

// placement chooses an object's holders by rendezvous hashing, so a Nimbus that comes or goes moves only its own share.
type placement struct {
	self    uint64
	members map[uint64]report // the others
}

func newPlacement(members map[string]report, self string) placement {
	hash := func(name string) uint64 {
		h := fnv.New64a()
		_, _ = h.Write([]byte(name))
		return h.Sum64()
	}
	p := placement{self: hash(self), members: map[uint64]report{}}
	for name, r := range members {
		if name != self {
			p.members[hash(name)] = r
		}
	}
	return p
}

// same reports whether the two choose alike for every object.
func (p placement) same(other placement) bool {
	return maps.EqualFunc(p.members, other.members, func(a, b report) bool {
		return a.Problem == b.Problem && slices.Equal(a.Declined, b.Declined)
	})
}

// chosen reports whether this Nimbus is among the factor members that score highest for the object. Other
// members that decline it are passed over.
func (p placement) chosen(object string, factor int) bool {
	id := uint64(claimOf(object))
	score := func(member uint64) uint64 { // the finalizer of SplitMix64
		x := member ^ id
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		return x ^ x>>31
	}
	ahead := 0
	for member, r := range p.members {
		if score(member) > score(p.self) && !r.declines(object) {
			ahead++
		}
	}
	return ahead < factor
}
