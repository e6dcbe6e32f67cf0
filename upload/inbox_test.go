package upload

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/coord"
)

func (n *node) putJar(ctx context.Context, content string) (location string) {
	n.t.Helper()
	location = must(n.BeginJar(ctx))
	ok(n.t, n.AppendJar(ctx, location, []byte(content)))
	ok(n.t, n.FinishJar(ctx, location))
	return location
}

func TestJarIsItsUploadersOnEveryNimbus(t *testing.T) {
	a := alone(t)
	b := a.peer()
	users := []string{"alice", "bob", ""}
	for _, uploader := range users {
		location := a.putJar(as(t, uploader), "jar")
		for _, user := range users {
			if err := b.CheckJar(as(t, user), location); user == uploader {
				ok(t, err)
			} else {
				is(t, err, blobstore.ErrDenied)
			}
		}
	}
	equal(t, "keys that clients see", len(must(a.store.List(t.Context(), "", 10))), 0)
}

func TestOnlyAFinishedJarIsALocation(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	n.put("ordinary", "content", blobstore.Meta{})
	jar := n.putJar(ctx, "jar")
	for name, location := range map[string]string{
		"empty":             "",
		"never begun":       "inbox/stormjar-" + uuid.NewString() + ".jar",
		"unfinished":        must(n.BeginJar(ctx)),
		"an ordinary blob":  "ordinary",
		"a path on a disk":  "/var/storm/nimbus/" + jar,
		"with a final line": jar + "\n",
	} {
		t.Run(name, func(t *testing.T) { is(t, n.CheckJar(ctx, location), ErrUnknownJar) })
	}
}

func TestLinkSharesTheJarsContent(t *testing.T) {
	n := alone(t)
	ctx := t.Context()
	location := n.putJar(ctx, "jar")
	jar := must(n.store.Get(ctx, location))
	for _, key := range []string{"first", "second"} {
		record := must(n.LinkJar(ctx, key, location, blobstore.Meta{Replication: 2}))
		equal(t, "content", record.Content, jar.Content)
		equal(t, "replication", record.Replication, 2)
		n.holds(key, "jar")
	}

	is(t, failure(n.LinkJar(ctx, "first", location, blobstore.Meta{})), blobstore.ErrExists)
	is(t, failure(n.LinkJar(ctx, "third", location, blobstore.Meta{}, unmet)), coord.ErrNoNode)
	n.lacks("third")
}

func TestSweepDeletesOnlyExpiredJars(t *testing.T) {
	patient := alone(t)
	hasty := patient.peer(func(s *conf.Settings) { s.InboxExpiry = 0 })
	ctx := t.Context()
	location := patient.putJar(ctx, "jar")
	must(patient.LinkJar(ctx, "linked", location, blobstore.Meta{}))
	patient.put("other/hidden", "content", blobstore.Meta{})

	ok(t, patient.SweepInbox(ctx))
	is(t, hasty.SweepInbox(ctx, unmet), coord.ErrNoNode)
	ok(t, patient.CheckJar(ctx, location))

	ok(t, hasty.SweepInbox(ctx))
	says(t, patient.CheckJar(ctx, location), "nimbus.inbox.jar.expiration.secs")
	is(t, failure(patient.LinkJar(ctx, "late", location, blobstore.Meta{})), ErrUnknownJar)
	patient.holds("linked", "jar")
	patient.holds("other/hidden", "content")
}

func TestJarsDoNotExpireEarlyByAnotherNimbussClock(t *testing.T) {
	now := time.Now()
	jar := func(age time.Duration) *blobstore.Record {
		return &blobstore.Record{Key: "inbox/stormjar-" + uuid.NewString() + ".jar", Time: now.Add(-age)}
	}
	slow, fast, old := jar(25*time.Minute), jar(-time.Hour), jar(time.Hour)
	jars := []*blobstore.Record{slow, fast, old}
	transfers := &Transfers{inboxExpiry: 10 * time.Minute}
	if got := transfers.expiredJars(jars, now); !slices.Equal(got, []string{old.Key}) {
		t.Errorf("at first sight: %q", got)
	}
	if got := transfers.expiredJars(jars, now.Add(10*time.Minute)); len(got) != 3 {
		t.Errorf("after the whole time: %q", got)
	}
}
