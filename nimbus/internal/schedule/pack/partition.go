package pack

import (
	"math"
	"slices"
)

// reserve chooses what a stop gets of a job that is too large for it: whole groups that have many streams among
// themselves and few to the rest. It holds the others back.
func (k *packer) reserve(s *stop) {
	if len(k.open) > window || s.share >= k.shareOf(k.rest) {
		return
	}
	undecided := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(k.open))), func(g int) bool { return k.left[g] == 0 })
	chosen := map[int]bool{}
	load := make(Amounts, len(k.rest))
	for len(undecided) > 0 {
		best, highest := 0, math.Inf(-1)
		for i, g := range undecided {
			gain := 0
			for _, neighbour := range k.Groups[g].Neighbours {
				if chosen[neighbour] {
					gain += k.left[neighbour]
				} else {
					gain -= k.left[neighbour]
				}
			}
			if len(k.Groups[g].Neighbours) == 0 {
				gain = math.MinInt32 // it can go anywhere, so it goes last
			}
			if float64(gain)/k.sizes[g] > highest {
				best = i
				highest = float64(gain) / k.sizes[g]
			}
		}
		g := undecided[best]
		undecided = slices.Delete(undecided, best, best+1)
		chosen[g] = true
		load.Add(k.loads[g], k.left[g])
		if k.shareOf(load) > s.share {
			k.later[g] = k.left[g]
			k.held = append(k.held, g)
		}
	}
}

// admit lets in the next held group, if all that was let in has been placed.
func (k *packer) admit() bool {
	waiting := 0
	for _, g := range k.held {
		waiting += k.later[g]
	}
	if waiting == 0 || waiting < k.total {
		return false
	}
	k.later[k.held[0]] = 0
	k.held = k.held[1:]
	return true
}
