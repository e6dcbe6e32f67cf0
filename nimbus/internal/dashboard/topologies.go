package dashboard

import (
	"context"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/hint"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	topologiesPerPage = 24
	// maxRows bounds the tables of a topology, which can have 50,000 components.
	maxRows = 500
)

type topologyCard struct {
	ID, Name, Status, Owner string
	Health                  topology.Health
	Deploy                  *deployView
	Uptime                  time.Duration
	Workers, Executors      int    // that are assigned
	Describe                string // a command
	Flow                    flow
	Drawing                 *drawing
}

func cardOf(t *topology.Topology, draw func(flow) *drawing) topologyCard {
	card := topologyCard{
		ID: t.ID, Name: t.Base.Name, Status: t.Base.Status.String(), Owner: t.Base.GetOwner(), Health: t.Health, Deploy: deployOf(t),
		Uptime: time.Since(time.Unix(int64(t.Base.GetLaunchTimeSecs()), 0)), Flow: flowOf(t),
		Describe: hint.Command("describe", t.Base.Name),
	}
	card.Health.State = stateOf(t)
	for _, executors := range t.Assignment.Workers() {
		card.Workers++
		card.Executors += len(executors)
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
	Tally  tally
	Cards  []topologyCard
	// Killed has the first of the KilledCount matching names that have releases and no topology.
	Killed        []string
	KilledCount   int
	KilledProblem error
}

func (d *dashboard) topologies(ctx context.Context, r request) (page, error) {
	all, err := d.source.Topologies().All(ctx)
	if err != nil {
		return page{}, err
	}
	matches := search(worstFirst(all), r.param("q"), func(t *topology.Topology) string {
		return t.ID + " " + t.Base.Name + " " + t.Base.GetOwner()
	})
	shown, paging := paginate(r, len(all), matches, topologiesPerPage)
	data := topologiesData{Paging: paging, Tally: tallyOf(matches), Cards: cardsOf(shown)}

	killed, err := d.killedNames(ctx, all)
	killed = searchNames(killed, r.param("q"))
	data.Killed = killed[:min(len(killed), topologiesPerPage)]
	data.KilledCount = len(killed)
	data.KilledProblem = err
	return page{template: "topologies", Title: "Topologies", Data: data}, nil
}

type topologyData struct {
	topologyCard
	// SchedStatus is empty if the verdict's reason says the same.
	SchedStatus string
	// Unreadable is why this Nimbus has no graph to show.
	Unreadable error
	Components []*component
	Releases   releaseList
	Blobs      []blobRow
	Absent     []string // keys that it needs and that have no blob
	// BlobsProblem leaves the rest of the page standing.
	BlobsProblem error
}

func (d *dashboard) topology(ctx context.Context, r request) (page, error) {
	t, err := d.source.Topologies().ByID(ctx, r.param("id"))
	if topology.IsNotAlive(err) {
		return d.notAlive(ctx, r.param("id")), nil
	} else if err != nil {
		return page{}, err
	}
	data := topologyData{topologyCard: cardOf(t, draw), Unreadable: t.Problem}
	if t.SchedStatus != t.Health.Reason {
		data.SchedStatus = t.SchedStatus
	}
	if data.Deploy != nil {
		data.Deploy.Versions = d.versionsOf(ctx, t)
	}
	data.Components = data.Flow.Components[:min(len(data.Flow.Components), maxRows)]
	data.Releases = d.releasesOf(ctx, topology.NameOf(t.ID))
	if t.Deploy.UnderWay() {
		data.Releases.Rollback = "" // it would be refused
		data.Releases.OnTrial = !t.Deploy.Succeeded()
	}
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
