package monitoring

import (
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// paste has a shell run a command that a page suggests.
func (s *site) paste(line string) {
	s.t.Helper()
	nimbo := s.Command("")
	shell := exec.CommandContext(s.t.Context(), "sh", "-c", `nimbo() { "$0" "$@"; }; `+line, nimbo.Path)
	shell.Env = nimbo.Env
	if out, err := shell.CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", line, err, out)
	}
}

// TestDeployAndReleasesInABrowser looks at a follower, which knows only what the leader has stored.
func TestDeployAndReleasesInABrowser(t *testing.T) {
	testbed.Long(t)
	t.Parallel()
	const name, ticket, lastError = "-word  count", "secret-ticket", "cannot log in with hunter2"
	b := newBrowser(t)
	cluster := drive.NewCluster(t)
	leader, s, c := startPair(t, cluster)
	supervisor := drive.StartSupervisor(t, cluster.ZK, drive.SupervisorConfig{ID: "one", Seeds: []string{leader.Addr}, Heartbeat: quickReports})
	pageOf := func(id string) string { return "/topology?id=" + url.QueryEscape(id) }

	c.Submit(name, `{"topology.version": "1.0"}`)
	c.Kill(name)
	s.await("/topologies", http.StatusOK, "with releases to go back to")
	b.open(s.url + "/topologies")
	b.search("count")
	b.shows("killed", "Killed", name)
	b.click("#killed a")
	b.shows("releases", "kept until", "version 1.0", "nimbo rollback --to 1 -- '"+name+"'")

	leader.paste(evaluate[string](b, `document.querySelector(".command").innerText`))
	restarted, err := c.GetTopologySummaryByName(t.Context(), name)
	drive.Must(t, err)
	old := restarted.ID
	c.Submit(name, `{"topology.version": "2.0", "nimbo.deploy": "`+ticket+`", "nimbo.deploy.probation.secs": 600}`)
	b.open(s.url + pageOf(old))
	b.shows("deploy-old", "Deploy", "starting", "version 1.0", "running")
	next := b.texts("#deploy a")[0]
	b.open(s.url)
	b.shows("deploy-overview", "New version of a deploy", "Old version of a deploy")

	s.await(pageOf(old), http.StatusOK, "<b>probation</b>")
	b.open(s.url + pageOf(old))
	b.click("#deploy a")
	b.shows("deploy-new", "as "+name+"-standby", old+" is deactivated", "nimbo rollback -- '"+name+"'")
	drive.Equal(t, "phases", b.texts(".steps b"), []string{"starting", "draining", "probation"})
	drive.Equal(t, "the other version", b.texts("#deploy a"), []string{old})

	supervisor.WriteError(supervisor.Workers(next)[0], "words", lastError)
	supervisor.CrashLoop(func(w drive.Worker) bool { return w.Topology == next })
	s.await(pageOf(old), http.StatusOK, "<b>failed</b>")
	b.open(s.url + pageOf(old))
	b.shows("deploy-failed", "Last deploy", "crashed", "has ended", "Go back to release 1")
	deploys, err := c.Own().NimboHoldTicket(t.Context(), ticket)
	drive.Must(t, err)
	drive.Mentions(t, deploys, lastError)
	for _, path := range []string{"/", "/topologies", pageOf(old)} {
		if pages := leader.get(path, http.StatusOK) + s.get(path, http.StatusOK); strings.Contains(pages, "hunter2") || strings.Contains(pages, ticket) {
			t.Errorf("%s shows the deploy's last error or its ticket", path)
		}
	}
	b.open(s.url + pageOf(next))
	b.shows("ended-version", "No such topology", "running")

	c.Submit("greedy", `{"topology.workers": 9}`)
	s.await("/", http.StatusOK, "1 topology in trouble")
	b.open(s.url)
	b.shows("trouble-overview", "1 in trouble", "greedy")
	b.click("#trouble a")
	b.shows("trouble", "It is in trouble", "nimbo describe greedy")
}
