// Package layered lays a directed graph out from left to right, by Sugiyama's method: break the cycles, put the nodes
// in columns, order each column to avoid crossings, and move each node towards its neighbours.
//
// Nodes take the even columns. An edge has a box of its own in every column that it crosses, and the first of those
// holds its label, so nothing overlaps and no edge runs through a node.
package layered

import (
	"cmp"
	"slices"
)

const sweeps = 8

// Box is a rectangle. The caller sets its size, and Layout its top left corner.
type Box struct {
	X, Y, Width, Height float64

	column      int
	left, right []*Box // what it is joined to, in the neighbouring columns
	want        float64
}

func (b *Box) middle() float64 { return b.Y + b.Height/2 }

// Edge joins two nodes, which may be the same.
type Edge struct {
	From, To *Box
	Label    Box
	// Path is the edge as SVG path data, and Back says that it closes a cycle. Layout sets both.
	Path string
	Back bool

	route []*Box // from left to right, with both ends
}

// Gap is the room left between columns, and between the boxes of one.
type Gap struct{ X, Y float64 }

// Layout places the nodes and edges, and returns the size of the drawing. The same input gives the same drawing.
// Cycles are broken so that edges lead away from the nodes that come first.
func Layout(nodes []*Box, edges []*Edge, gap Gap) (width, height float64) {
	rank(nodes, edges)
	columns := fillColumns(nodes, edges)
	for _, column := range columns {
		stack(column, gap.Y)
	}
	for sweep := range 2 * sweeps {
		for _, column := range columns[min(1, len(columns)):] {
			follow(column, gap.Y, sweep < sweeps, func(b *Box) []*Box { return b.left })
		}
		for _, column := range slices.Backward(columns) {
			follow(column, gap.Y, sweep < sweeps, func(b *Box) []*Box { return slices.Concat(b.left, b.right) })
		}
	}
	spans, width, height := frame(columns, gap.X)
	for _, e := range edges {
		e.trace(spans)
	}
	return width, height
}

// rank marks the edges that close a cycle, and gives each node a column to the right of all that lead to it.
func rank(nodes []*Box, edges []*Edge) {
	out := map[*Box][]*Edge{}
	for _, e := range edges {
		out[e.From] = append(out[e.From], e)
	}
	var finished []*Box
	open := map[*Box]bool{} // present once visited
	var visit func(*Box)
	visit = func(b *Box) {
		if _, seen := open[b]; seen {
			return
		}
		open[b] = true
		for _, e := range out[b] {
			e.Back = open[e.To]
			visit(e.To)
		}
		open[b], finished = false, append(finished, b)
	}
	for _, b := range nodes {
		visit(b)
	}
	for _, b := range slices.Backward(finished) {
		for _, e := range out[b] {
			if !e.Back {
				e.To.column = max(e.To.column, b.column+2)
			}
		}
	}
}

func fillColumns(nodes []*Box, edges []*Edge) (columns [][]*Box) {
	add := func(b *Box) {
		for len(columns) <= b.column {
			columns = append(columns, nil)
		}
		columns[b.column] = append(columns[b.column], b)
	}
	for _, b := range nodes {
		add(b)
	}
	for _, e := range edges {
		first, last := e.From, e.To
		if e.Back {
			first, last = last, first
		}
		e.Label.column = first.column + 1
		e.route = []*Box{first, &e.Label}
		for column := first.column + 2; column < last.column; column++ {
			e.route = append(e.route, &Box{column: column})
		}
		for _, b := range e.route[1:] {
			add(b)
		}
		if first != last {
			e.route = append(e.route, last)
		}
		for i, b := range e.route[1:] {
			e.route[i].right, b.left = append(e.route[i].right, b), append(b.left, e.route[i])
		}
	}
	return columns
}

// follow moves each box of a column towards the mean of its neighbours.
func follow(column []*Box, gap float64, reorder bool, neighbours func(*Box) []*Box) {
	for _, b := range column {
		b.want = b.middle()
		if others := neighbours(b); len(others) > 0 {
			b.want = 0
			for _, other := range others {
				b.want += other.middle() / float64(len(others))
			}
		}
	}
	if reorder {
		slices.SortStableFunc(column, func(a, b *Box) int { return cmp.Compare(a.want, b.want) })
	}
	stack(column, gap)
}

// stack puts the boxes as near to where they want their middles as their order and the gap allow. Boxes that would
// overlap are pooled, and a pool shifts by the mean of what its members want.
func stack(column []*Box, gap float64) {
	type pool struct {
		size  int
		shift float64
	}
	var pools []pool
	y := 0.0
	for _, b := range column {
		b.Y, y = y, y+b.Height+gap
		p := pool{1, b.want - b.middle()}
		for len(pools) > 0 && pools[len(pools)-1].shift > p.shift {
			above := pools[len(pools)-1]
			size := above.size + p.size
			p = pool{size, (above.shift*float64(above.size) + p.shift*float64(p.size)) / float64(size)}
			pools = pools[:len(pools)-1]
		}
		pools = append(pools, p)
	}
	for _, p := range pools {
		for _, b := range column[:p.size] {
			b.Y += p.shift
		}
		column = column[p.size:]
	}
}

// span is the horizontal extent of a column.
type span struct{ left, right float64 }

// frame sets each X, and moves the drawing to the origin.
func frame(columns [][]*Box, gap float64) (spans []span, width, height float64) {
	all := slices.Concat(columns...)
	if len(all) == 0 {
		return nil, 0, 0
	}
	top := slices.MinFunc(all, func(a, b *Box) int { return cmp.Compare(a.Y, b.Y) }).Y
	x := 0.0
	for _, column := range columns {
		widest := slices.MaxFunc(column, func(a, b *Box) int { return cmp.Compare(a.Width, b.Width) }).Width
		for _, b := range column {
			b.X, b.Y = x+(widest-b.Width)/2, b.Y-top
			height = max(height, b.Y+b.Height)
		}
		spans, x = append(spans, span{x, x + widest}), x+widest+gap
	}
	return spans, x - gap, height
}
