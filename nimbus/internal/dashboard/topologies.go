package dashboard

import (
	"context"
	"fmt"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	topologiesPerPage = 24
	// maxRows bounds the tables of a topology, which can have 50,000 components.
	maxRows = 500
)

type topologyCard struct {
	ID, Name, Status, Owner, Trouble string
	Uptime                           time.Duration
	Workers, Executors               int // that are assigned
	Flow                             flow
	Drawing                          *drawing
}

// trouble says why a topology is not running in full. A follower sees that workers are lacking, but not why.
func trouble(t *topology.Topology) string {
	switch {
	case t.Problem != nil:
		return t.Problem.Error()
	case t.SchedStatus != "":
		return t.SchedStatus
	case t.Assignment == nil:
		return "Has no workers"
	}
	if has, wants := len(t.Assignment.Workers()), min(int(t.Base.NumWorkers), len(t.Assignment.Executors)); has < wants {
		return fmt.Sprintf("Has %d of %d workers", has, wants)
	}
	return ""
}

// troubledFirst returns a new slice, and how many of it are in trouble.
func troubledFirst(topologies []*topology.Topology) ([]*topology.Topology, int) {
	var troubled, well []*topology.Topology
	for _, t := range topologies {
		if trouble(t) != "" {
			troubled = append(troubled, t)
		} else {
			well = append(well, t)
		}
	}
	return append(troubled, well...), len(troubled)
}

func cardOf(t *topology.Topology, draw func(flow) *drawing) topologyCard {
	card := topologyCard{
		ID: t.ID, Name: t.Base.Name, Status: t.Base.Status.String(), Owner: t.Base.GetOwner(), Trouble: trouble(t),
		Uptime: time.Since(time.Unix(int64(t.Base.GetLaunchTimeSecs()), 0)), Flow: flowOf(t),
	}
	for _, executors := range t.Assignment.Workers() {
		card.Workers, card.Executors = card.Workers+1, card.Executors+len(executors)
	}
	if card.Flow.drawable() {
		card.Drawing = draw(card.Flow)
	}
	return card
}

func cardsOf(topologies []*topology.Topology) (cards []topologyCard) {
	for _, t := range topologies {
		cards = append(cards, cardOf(t, sketch))
	}
	return cards
}

type topologiesData struct {
	Paging paging
	Cards  []topologyCard
}

func (d *dashboard) topologies(ctx context.Context, r request) (page, error) {
	all, err := d.source.Topologies().All(ctx)
	all, _ = troubledFirst(all)
	matches := search(all, r.param("q"), func(t *topology.Topology) string { return t.ID + " " + t.Base.GetOwner() })
	shown, paging := paginate(r, len(all), matches, topologiesPerPage)
	return page{template: "topologies", Title: "Topologies", Data: topologiesData{paging, cardsOf(shown)}}, err
}

type topologyData struct {
	topologyCard
	Components []*component
	Blobs      []blobRow
	Absent     []string // keys that it needs and that have no blob
	// BlobsProblem leaves the rest of the page standing.
	BlobsProblem error
}

func (d *dashboard) topology(ctx context.Context, r request) (page, error) {
	t, err := d.source.Topologies().ByID(ctx, r.param("id"))
	if topology.IsNotAlive(err) {
		return notFound("No such topology", err), nil
	} else if err != nil {
		return page{}, err
	}
	data := topologyData{topologyCard: cardOf(t, draw)}
	data.Components = data.Flow.Components[:min(len(data.Flow.Components), maxRows)]
	data.Blobs, data.Absent, data.BlobsProblem = d.blobsOf(ctx, t)
	return page{template: "topology", Title: t.Base.Name, Data: data}, nil
}

func (d *dashboard) blobsOf(ctx context.Context, t *topology.Topology) (rows []blobRow, absent []string, err error) {
	records, err := d.visibleRecords(ctx)
	if err != nil {
		return nil, nil, err
	}
	var present []*blobstore.Record
	for _, key := range t.Keys() {
		if r := find(records, key); r != nil {
			present = append(present, r)
		} else {
			absent = append(absent, key)
		}
	}
	rows, err = d.rowsWithUsers(ctx, present...)
	return rows, absent, err
}
