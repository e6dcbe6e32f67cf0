package layered

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAnyGraphIsDrawnWithoutOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Float64Range(1, 200)
		nodes := make([]*Box, rapid.IntRange(1, 12).Draw(t, "nodes"))
		for i := range nodes {
			nodes[i] = &Box{Width: size.Draw(t, "width"), Height: size.Draw(t, "height")}
		}
		boxes, node := append([]*Box{}, nodes...), rapid.IntRange(0, len(nodes)-1)
		edges := make([]*Edge, rapid.IntRange(0, 25).Draw(t, "edges"))
		for i := range edges {
			edges[i] = &Edge{From: nodes[node.Draw(t, "from")], To: nodes[node.Draw(t, "to")], Label: Box{Width: size.Draw(t, "label"), Height: 20}}
			boxes = append(boxes, &edges[i].Label)
		}
		width, height := Layout(nodes, edges, Gap{10, 10})

		const slack = 1e-6
		for i, a := range boxes {
			if a.X < -slack || a.Y < -slack || a.X+a.Width > width+slack || a.Y+a.Height > height+slack {
				t.Fatalf("%+v is outside %v by %v", a, width, height)
			}
			for _, b := range boxes[:i] {
				if a.X < b.X+b.Width && b.X < a.X+a.Width && a.Y < b.Y+b.Height && b.Y < a.Y+a.Height {
					t.Fatalf("%+v overlaps %+v", a, b)
				}
			}
		}
		for _, e := range edges {
			if e.Back == (e.From.column < e.To.column) || !strings.HasPrefix(e.Path, "M") || strings.Contains(e.Path, "NaN") {
				t.Fatalf("edge %+v", e)
			}
		}
	})
}

func TestChainsAreUncrossedAndLevel(t *testing.T) {
	a, b, toB, toA := &Box{Height: 10}, &Box{Height: 10}, &Box{Height: 10}, &Box{Height: 10}
	Layout([]*Box{a, b, toB, toA}, []*Edge{{From: b, To: toB}, {From: a, To: toA}}, Gap{10, 10})
	if a.Y != toA.Y || b.Y != toB.Y {
		t.Errorf("the edges run from %v to %v and from %v to %v", a.Y, toA.Y, b.Y, toB.Y)
	}
}

func TestCycleIsBrokenAtItsFarEnd(t *testing.T) {
	spout, work, retry := new(Box), new(Box), new(Box)
	edges := []*Edge{{From: retry, To: work}, {From: work, To: retry}, {From: spout, To: work}}
	Layout([]*Box{spout, retry, work}, edges, Gap{10, 10})
	if !edges[0].Back || edges[1].Back || edges[2].Back {
		t.Errorf("back edges: %v, %v, %v", edges[0].Back, edges[1].Back, edges[2].Back)
	}
}
