package upload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/google/uuid"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// A jar's location is its key in the store, where the slash hides it from clients.
var inboxKey = regexp.MustCompile(`^inbox/stormjar-[0-9a-f-]{36}\.jar$`)

// maxSkew is how far two Nimbuses' clocks can differ. S3 allows each 15 minutes.
const maxSkew = 30 * time.Minute

// ErrUnknownJar means that a location names no jar in the inbox.
var ErrUnknownJar = errors.New("the inbox has no such jar")

// BeginJar starts the upload of a topology's jar. The location names the session, and then the jar on any Nimbus.
func (t *Transfers) BeginJar(ctx context.Context) (location string, err error) {
	location = "inbox/stormjar-" + uuid.NewString() + ".jar"
	meta := &blobstore.Meta{ACL: blobstore.ACL{{User: true, Name: new(blobstore.CallerOf(ctx).Name), Rights: blobstore.All}}}
	return location, t.jars.begin(ctx, location, location, func() (*upload, error) { return t.newUpload(location, meta) })
}

// AppendJar adds a chunk to a jar. It does not keep the slice.
func (t *Transfers) AppendJar(ctx context.Context, location string, chunk []byte) error {
	return t.appendTo(ctx, &t.jars, location, chunk)
}

// FinishJar puts a jar into the inbox, durably.
func (t *Transfers) FinishJar(ctx context.Context, location string) error {
	return t.finish(ctx, &t.jars, location)
}

// CheckJar returns an error unless the inbox has the jar, and it is the caller's own.
func (t *Transfers) CheckJar(ctx context.Context, location string) error {
	if !inboxKey.MatchString(location) {
		return t.explain(location, blobstore.ErrNotFound)
	}
	record, err := t.store.Get(ctx, location)
	if err == nil && uploader(record) != blobstore.CallerOf(ctx).Name {
		return fmt.Errorf("%w: another user uploaded %s", blobstore.ErrDenied, location)
	}
	return t.explain(location, err)
}

// LinkJar creates a blob with the content of a jar that CheckJar has passed. It copies nothing, and the jar stays.
func (t *Transfers) LinkJar(ctx context.Context, key, location string, meta blobstore.Meta, conditions ...coord.Op) (*blobstore.Record, error) {
	record, err := t.store.Link(ctx, key, location, meta, conditions...)
	return record, t.explain(location, err)
}

func (t *Transfers) explain(location string, err error) error {
	if !errors.Is(err, blobstore.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w: %.200q is not a finished upload to this cluster, or is older than %s (nimbus.inbox.jar.expiration.secs)",
		ErrUnknownJar, location, t.inboxExpiry)
}

// uploader returns the user that a jar's ACL names, who is anonymous if empty.
func uploader(jar *blobstore.Record) string {
	if len(jar.ACL) == 0 || jar.ACL[0].Name == nil {
		return ""
	}
	return *jar.ACL[0].Name
}

// SweepInbox deletes the jars that have expired. Topologies that were submitted with them keep their content.
func (t *Transfers) SweepInbox(ctx context.Context, conditions ...coord.Op) error {
	records, _, err := t.store.Records(ctx)
	if err != nil {
		return err
	}
	for _, key := range t.expiredJars(records, time.Now()) {
		if err := t.store.Delete(ctx, key, conditions...); err != nil && !errors.Is(err, blobstore.ErrNotFound) {
			return err
		}
	}
	return nil
}

// expiredJars returns those that this Nimbus has seen for the whole time, or that are older by more than a wrong clock explains.
func (t *Transfers) expiredJars(records []*blobstore.Record, now time.Time) (keys []string) {
	t.sweeping.Lock()
	defer t.sweeping.Unlock()
	seen := map[string]time.Time{}
	for _, r := range records {
		if !inboxKey.MatchString(r.Key) {
			continue
		}
		seen[r.Key] = cmp.Or(t.jarsSeen[r.Key], now)
		if now.Sub(seen[r.Key]) >= t.inboxExpiry || now.Sub(r.Time)-maxSkew >= t.inboxExpiry {
			keys = append(keys, r.Key)
		}
	}
	t.jarsSeen = seen
	return keys
}
