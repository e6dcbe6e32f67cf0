package pack

// What a placement costs, in workers.
const (
	// apartCost is for all of a job's streams leaving their workers, and as much again for their nodes and their racks.
	apartCost = 25
	// nodeCost is for each node that is used.
	nodeCost = 2
	// wishCost is for all executors with a PerWorker being lumped beyond it.
	wishCost = 2
)

// A tally is a count for each group, which is quick to clear.
type tally struct {
	counts  []int
	touched []int
}

func newTally(groups int) tally { return tally{counts: make([]int, groups)} }

func (t *tally) add(groups []int, n int) {
	for _, g := range groups {
		if t.counts[g] == 0 {
			t.touched = append(t.touched, g)
		}
		t.counts[g] += n
	}
}

func (t *tally) clear() {
	for _, g := range t.touched {
		t.counts[g] = 0
	}
	t.touched = t.touched[:0]
}

// cost judges a placement by its workers, its nodes and the pairs of neighbours that it parts.
func (p *problem) cost(sites []Site) float64 {
	n := len(p.Groups)
	inWorker, onNode, inRack, anywhere := newTally(n), newTally(n), newTally(n), newTally(n)
	var workers, together, pairs, wished, lumped int
	for i, site := range sites {
		if i > 0 && p.nodes[site.Node].Rack != p.nodes[sites[i-1].Node].Rack {
			inRack.clear()
		}
		onNode.clear()
		for _, parts := range site.Workers {
			workers++
			inWorker.clear()
			ofWished, wish := 0, 0
			for _, part := range parts {
				g := &p.Groups[part.Group]
				pairs += part.Count * anywhere.counts[part.Group]
				anywhere.add(g.Neighbours, part.Count)
				for _, t := range []*tally{&inWorker, &onNode, &inRack} {
					together += part.Count * t.counts[part.Group]
					t.add(g.Neighbours, part.Count)
				}
				if g.PerWorker > 0 {
					ofWished += part.Count
					wish = g.PerWorker
				}
			}
			wished += ofWished
			lumped += max(ofWished-wish, 0)
		}
	}
	return float64(workers) + nodeCost*float64(len(sites)) - apartCost*ratio(together, pairs) + wishCost*ratio(lumped, wished)
}

func ratio(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }
