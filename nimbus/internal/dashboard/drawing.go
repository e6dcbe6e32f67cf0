package dashboard

import (
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/width"

	"github.com/nimbo-project/nimbo/nimbus/internal/dashboard/layered"
)

// Beyond these, a drawing is slow to make and of no use.
const maxDrawnComponents, maxDrawnInputs = 200, 400

// Sizes in pixels. The text is monospaced, so its width is known here; they go with .graph in style.css.
const (
	nameLetter, labelLetter = 7.9, 6.4
	nodeHeight, lineHeight  = 52, 14
	maxName, maxLabel       = 24, 20 // characters
	maxLongName             = 160    // for names that would look the same at maxName
	margin                  = 8
	// The room that a drawing has on a wide screen. A larger one is shrunk.
	roomWidth, roomHeight = 1100, 640
)

// drawing is a flow with a place for everything.
type drawing struct {
	Width, Height float64
	Nodes         []*node
	Edges         []*edge
}

type node struct {
	layered.Box
	*component
	Name, Detail string
}

type edge struct {
	layered.Edge
	Title string
	Lines []labelLine
}

type labelLine struct {
	Text   string
	Stream bool
	Y      int // of the baseline, in the label
}

func (f flow) drawable() bool {
	return len(f.Components) > 0 && len(f.Components) <= maxDrawnComponents && f.inputs <= maxDrawnInputs
}

// draw makes room for names and labels.
func draw(f flow) *drawing {
	d := connect(f)
	alike := map[string]int{}
	for _, n := range d.Nodes {
		alike[clip(maxName, n.ID)]++
	}
	for _, n := range d.Nodes {
		n.Name = clip(maxName, n.ID)
		if alike[n.Name] > 1 {
			n.Name = clip(maxLongName, n.ID)
		}
		n.Detail = count(n.Executors, "executor")
		n.Width, n.Height = max(cells(n.Name)*nameLetter, cells(n.Detail)*labelLetter)+28, nodeHeight
	}
	for _, e := range d.Edges {
		for _, line := range e.Lines {
			e.Label.Width = max(e.Label.Width, cells(line.Text)*labelLetter+12)
		}
		e.Label.Height = float64(len(e.Lines)*lineHeight + 6)
	}
	return d.place(layered.Gap{X: 42, Y: 26})
}

// sketch draws only the shape.
func sketch(f flow) *drawing {
	d := connect(f)
	for _, n := range d.Nodes {
		n.Width, n.Height = 26, 16
	}
	return d.place(layered.Gap{X: 21, Y: 12})
}

func connect(f flow) *drawing {
	d, byID := new(drawing), map[string]*node{}
	for _, c := range f.Components {
		byID[c.ID] = &node{component: c}
		d.Nodes = append(d.Nodes, byID[c.ID])
	}
	for _, to := range d.Nodes {
		for _, in := range to.Inputs {
			from := byID[in.From]
			if from == nil { // a system component
				continue
			}
			e := &edge{
				Edge:  layered.Edge{From: &from.Box, To: &to.Box},
				Title: fmt.Sprintf("%s → %s: stream %s, %s", in.From, to.ID, in.Stream, in.Grouping),
			}
			if in.Stream != "default" {
				e.addLine(in.Stream, true)
			}
			e.addLine(in.Grouping, false)
			d.Edges = append(d.Edges, e)
		}
	}
	return d
}

func (e *edge) addLine(text string, stream bool) {
	e.Lines = append(e.Lines, labelLine{clip(maxLabel, text), stream, (len(e.Lines) + 1) * lineHeight})
}

func (d *drawing) place(gap layered.Gap) *drawing {
	var boxes []*layered.Box
	var edges []*layered.Edge
	for _, n := range d.Nodes {
		boxes = append(boxes, &n.Box)
	}
	for _, e := range d.Edges {
		edges = append(edges, &e.Edge)
	}
	width, height := layered.Layout(boxes, edges, gap)
	d.Width, d.Height = width+2*margin, height+2*margin
	return d
}

// ViewBox is the SVG attribute.
func (d *drawing) ViewBox() string {
	return fmt.Sprintf("%d %d %.0f %.0f", -margin, -margin, d.Width, d.Height)
}

// Fits reports whether a wide screen shows the drawing at its full size.
func (d *drawing) Fits() bool { return d.Width <= roomWidth && d.Height <= roomHeight }

// cells is the width of text in a monospaced font.
func cells(text string) float64 {
	n := utf8.RuneCountInString(text)
	for _, r := range text {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			n++
		}
	}
	return float64(n)
}
