package limits

import "sync"

// Input of at most smallInput bytes is decoded at once. Larger input waits in one of two lanes.
const (
	smallInput  = 32 << 10
	mediumInput = 256 << 10
)

var mediumLane, largeLane sync.Mutex

// Turn waits until input of the size may be decoded, and returns what ends the turn. Decoding takes many times the input's
// size, so large inputs go one at a time. A turn is for computing: its holder must not wait for anything, or take another.
func Turn(size int64) (end func()) {
	lane := &largeLane
	switch {
	case size <= smallInput:
		return func() {}
	case size <= mediumInput:
		lane = &mediumLane
	}
	lane.Lock()
	return lane.Unlock
}
