package limits

import (
	"cmp"
	"slices"
	"time"
)

// A Holding is something that a client has, and that could be reclaimed.
type Holding[T any] struct {
	Thing T
	// Client is who has it, as far as a login and an address tell.
	Client string
	// Group is any comparable value. It tells apart the programs that share a login and an address.
	Group     any
	Size      int64
	Used      time.Time
	Abandoned bool

	held  int64 // what its holder has left when its turn comes
	place int
}

// Rank sorts holdings into the order in which to reclaim them. The abandoned come first. Each is taken from the client
// that then holds the most, from that client's largest group, and is the one that has been idle the longest.
func Rank[T any](all []Holding[T]) {
	slices.SortFunc(all, func(a, b Holding[T]) int { return a.Used.Compare(b.Used) })
	largestFirst(all, func(h *Holding[T]) holder { return holder{h.Client, h.Group, h.Abandoned} })
	largestFirst(all, func(h *Holding[T]) holder { return holder{h.Client, nil, h.Abandoned} })
}

type holder struct {
	client    string
	group     any
	abandoned bool
}

// largestFirst keeps the order of each holder's own holdings.
func largestFirst[T any](all []Holding[T], holderOf func(*Holding[T]) holder) {
	held := map[holder]int64{}
	for i := range slices.Backward(all) {
		h := &all[i]
		who := holderOf(h)
		h.held = held[who] + h.Size
		h.place = i
		held[who] = h.held
	}
	slices.SortFunc(all, func(a, b Holding[T]) int {
		switch {
		case a.Abandoned == b.Abandoned:
			return cmp.Or(cmp.Compare(b.held, a.held), a.place-b.place)
		case a.Abandoned:
			return -1
		}
		return 1
	})
}
