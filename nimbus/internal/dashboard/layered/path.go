package layered

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

type point struct{ x, y float64 }

// trace runs level through the columns, and bends only between them.
func (e *Edge) trace(spans []span) {
	if e.From == e.To {
		e.traceLoop()
		return
	}
	var points []point
	for i, b := range e.route {
		s, y := spans[b.column], b.middle()
		switch {
		case i == 0:
			s.left, y = b.X+b.Width, e.port(b, e.route[1])
		case i == len(e.route)-1:
			s.right, y = b.X, e.port(b, e.route[i-1])
		case s.left == s.right && !e.Back: // with no label to pass, one bend is smoother than two
			continue
		}
		points = append(points, point{s.left, y}, point{s.right, y})
	}
	if e.Back {
		slices.Reverse(points)
	}
	var path strings.Builder
	fmt.Fprintf(&path, "M%.1f %.1f", points[0].x, points[0].y)
	for i, to := range points[1:] {
		if from := points[i]; from.y != to.y {
			bend := (from.x + to.x) / 2
			fmt.Fprintf(&path, "C%.1f %.1f %.1f %.1f %.1f %.1f", bend, from.y, bend, to.y, to.x, to.y)
		} else if from.x != to.x {
			fmt.Fprintf(&path, "H%.1f", to.x)
		}
	}
	e.Path = path.String()
}

// port is the height at which the edge meets a node. One that goes back keeps off the middle, on the side of its next box.
func (e *Edge) port(node, next *Box) float64 {
	if !e.Back {
		return node.middle()
	}
	return node.middle() + math.Copysign(node.Height/4, next.middle()-node.middle())
}

// traceLoop goes out from near the node's corner, turns at the label, and comes back.
func (e *Edge) traceLoop() {
	node, turn := e.From, point{e.Label.X, e.Label.middle()}
	x, y := node.X+node.Width, e.port(node, &e.Label)
	out, in := y-node.Height/8, y+node.Height/8
	e.Path = fmt.Sprintf("M%.1f %.1fQ%.1f %.1f %.1f %.1fQ%.1f %.1f %.1f %.1f", x, out, (x+turn.x)/2, turn.y, turn.x, turn.y, turn.x, in, x, in)
}
