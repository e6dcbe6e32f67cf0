package pack

import (
	"math/rand/v2"
	"slices"
)

// repair starts from a greedy placement that has executors left over. Again and again it empties a few nodes and fills them
// in a random order, and keeps the result unless more is left over. A group weighs more the longer it is left over, so
// that easier ones make way. It proves nothing, but it suits jobs that are too large for a search.
func (p *problem) repair(steps int) (_ []Site, spent int) {
	random := rand.New(rand.NewPCG(1, 1))
	k := p.newPacker(style{first: largest, others: largest})
	sites := make([]Site, len(p.usable))
	for i, node := range p.usable {
		sites[i] = k.fill(node)
	}
	k.style = style{first: byChance, others: byChance}
	k.random = random
	k.weights = slices.Clone(p.sizes)
	for k.total > 0 && spent < steps {
		chosen := make([]int, 1+random.IntN(3))
		for i := range chosen {
			chosen[i] = random.IntN(len(sites))
		}
		slices.Sort(chosen)
		chosen = slices.Compact(chosen)
		random.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
		spent += len(p.Groups) + k.refill(sites, chosen)*(1+min(len(k.open), window)/8)
		for _, g := range k.open {
			if k.left[g] > 0 {
				k.weights[g] += p.sizes[g] / 256
			}
		}
	}
	if k.total > 0 {
		return nil, spent
	}
	return slices.DeleteFunc(sites, func(s Site) bool { return len(s.Workers) == 0 }), spent
}

// refill fills the chosen sites anew, unless that leaves more over. It returns how many parts it has handled.
func (k *packer) refill(sites []Site, chosen []int) (parts int) {
	before, total, left, rest := k.weighLeft(), k.total, slices.Clone(k.left), slices.Clone(k.rest)
	for _, i := range chosen {
		k.takeBack(sites[i].Workers...)
	}
	refilled := make([]Site, len(chosen))
	for j, i := range chosen {
		refilled[j] = k.fill(sites[i].Node)
		for _, w := range refilled[j].Workers {
			parts += 2 + len(w)
		}
	}
	if k.weighLeft() > before+epsilon {
		k.total = total
		k.left = left
		k.rest = rest
		k.reopen()
		return parts
	}
	for j, i := range chosen {
		sites[i] = refilled[j]
	}
	return parts
}

func (k *packer) weighLeft() (weight float64) {
	for g, n := range k.left {
		weight += k.weights[g] * float64(n)
	}
	return weight
}
