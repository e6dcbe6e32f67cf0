package bench

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

// A row is a line of the table.
type row struct {
	id     string // for -rows
	title  string
	unit   unit
	target float64 // the least ratio to Storm that meets it
	stage  stage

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
	return []row{
		{id: "download", title: local, unit: rate, target: 4, work: (*session).download, servers: withIdle},
		{id: "cold", title: "Download " + big + ", empty disk", unit: rate, target: 1.5, baseline: local,
			work: (*session).coldDownload, servers: []string{nimbo}, direct: (*session).getRanges},
		{id: "upload", title: "Upload " + big + ", 8 KiB chunks (`storm blobstore`)", unit: rate, target: 1.5,
			work: (*session).upload, servers: withIdle},
		{id: "jar", title: "Upload " + big + ", 300 KiB chunks (`storm jar`)", unit: rate, target: 1,
			work: (*session).uploadJar, servers: withIdle, direct: (*session).putParts},
		{id: "meta-big", title: "`getBlobMeta`, " + big + " blob", unit: millis, target: 100,
			work: (*session).bigMeta, servers: withIdle},
		{id: "meta-small", title: "`getBlobMeta`, small blob among " + humanize.Comma(int64(r.crowd)), unit: millis, target: 20,
			work: (*session).smallMeta, servers: withIdle, stage: crowded},
		{id: "create", title: "Create a 1 KiB blob", unit: millis, target: 1,
			work: (*session).create, servers: withIdle, direct: (*session).putSmall},
		{id: "submit", title: "`submitTopology` call, " + jar + " jar", unit: millis, target: 10,
			work: (*session).submit, servers: both},
		{id: "assign", title: "Submit until assigned", unit: millis, target: 50, work: (*session).assign, servers: both},
		{id: "start", title: "Start until leading", unit: millis, target: 20, work: (*session).start, servers: both, stage: alone},
		{id: "memory", title: "Resident memory, idle", unit: mebibytes, target: 4,
			work: (*session).idleMemory, servers: both, stage: beforeLoad},
		{id: "memory", title: "Resident memory, after this load", unit: mebibytes, target: 4,
			work: (*session).memory, servers: both, stage: afterLoad},
	}
}
