package bench

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

// A row is a line of the table.
type row struct {
	id    string // for -rows
	title string
	unit  unit
	stage stage

	work    func(*session) []float64
	servers []string                 // that do the work
	direct  func(*session) []float64 // the same work straight on MinIO, if that is a ceiling
	// baseline is the title of the row whose figure for Storm stands in, where Storm cannot do the work.
	baseline string
}

// A stage orders the rows within a server's turn.
type stage int

const (
	beforeLoad stage = iota - 1
	load
	crowded // leaves its blobs, which would slow Storm's other rows
	afterLoad
	alone // stops the server that took the load
)

func (r row) on(server string) bool {
	return slices.Contains(r.servers, server) || server == directS3 && r.direct != nil
}

func (r *run) allRows() []row {
	both, withIdle := []string{storm, nimbo}, []string{storm, nimbo, idle}
	big, jar := fmt.Sprintf("%d MiB", bigSize()>>20), fmt.Sprintf("%d MiB", jarSize()>>20)
	local := "Download " + big + ", local copy"
	newJar := "Upload a new jar of " + big + " (`storm jar`)"
	return []row{
		{id: "download", title: local, unit: rate, work: (*session).download, servers: withIdle},
		{id: "cold", title: "Download " + big + ", empty disk", unit: rate, baseline: local,
			work: (*session).coldDownload, servers: []string{nimbo}, direct: (*session).getRanges},
		{id: "upload", title: "Upload " + big + ", 8 KiB chunks (`storm blobstore`)", unit: rate,
			work: (*session).upload, servers: withIdle},
		{id: "jar", title: newJar, unit: rate,
			work: (*session).uploadJar, servers: withIdle, direct: (*session).putParts},
		{id: "sink", title: "The same, to an S3 sink that only discards: Nimbo alone", unit: rate, baseline: newJar,
			work: (*session).uploadJarToSink, servers: []string{nimbo}},
		{id: "again", title: "Upload a jar of " + big + " that the server already has", unit: rate,
			work: (*session).uploadJarAgain, servers: both},
		{id: "meta-big", title: "`getBlobMeta`, " + big + " blob", unit: millis,
			work: (*session).bigMeta, servers: withIdle},
		{id: "meta-small", title: "`getBlobMeta`, small blob among " + humanize.Comma(int64(r.crowd)), unit: millis,
			work: (*session).smallMeta, servers: withIdle, stage: crowded},
		{id: "create", title: "Create a 1 KiB blob", unit: millis,
			work: (*session).create, servers: withIdle, direct: (*session).putSmall},
		{id: "submit", title: "`submitTopology` call, " + jar + " jar", unit: millis,
			work: (*session).submit, servers: both},
		{id: "assign", title: "Submit until assigned", unit: millis, work: (*session).assign, servers: both},
		{id: "start", title: "Start until leading", unit: millis, work: (*session).start, servers: both, stage: alone},
		{id: "memory", title: "Resident memory, idle", unit: mebibytes,
			work: (*session).idleMemory, servers: both, stage: beforeLoad},
		{id: "memory", title: "Resident memory, after this load", unit: mebibytes,
			work: (*session).memory, servers: both, stage: afterLoad},
	}
}
