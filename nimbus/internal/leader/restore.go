package leader

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/auth"
	"github.com/nimbo-project/nimbo/nimbus/internal/stored"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

const (
	// probeWait is for the bucket's answer about one object, and verifyWait for the reading of all that a release holds.
	probeWait  = 20 * time.Second
	verifyWait = 5 * time.Minute
)

// A restoration is what the submit of a release has to do beyond any other.
type restoration struct {
	release topology.Release
	// edits make the dependencies that the store lacks, by key, of which owned are those that go with the new topology.
	edits map[string]blobstore.Edit
	owned []string
}

// restorer turns one release into a Submission. It writes nothing.
type restorer struct {
	storms topology.Storms
	restoration
	parts   Parts
	caller  auth.Caller
	records stored.Records
}

// restore returns the caller's submission of a release, once it has seen that the bucket has all that it needs.
func restore(ctx context.Context, parts Parts, storms topology.Storms, caller auth.Caller, release topology.Release) (Submission, error) {
	ctx, cancel := context.WithTimeout(ctx, verifyWait)
	defer cancel()
	records, _, err := parts.Store.Records(ctx)
	if err != nil {
		return Submission{}, err
	}
	r := &restorer{parts: parts, storms: storms, caller: caller, records: records}
	r.restoration = restoration{release: release, edits: map[string]blobstore.Edit{}}
	if err := r.records.CheckRelease(release); err != nil {
		return Submission{}, r.unusable(err)
	}
	sub, err := r.submission(ctx)
	if stored.Damaged(err) {
		return sub, r.unusable(err)
	}
	return sub, err
}

func (r *restorer) unusable(cause error) error {
	return refusef("release %d of %s cannot be started: %v", r.release.Number, r.release.Name, cause)
}

func (r *restorer) submission(ctx context.Context) (Submission, error) {
	sub := Submission{Name: r.release.Name, Jar: r.release.Jar.Key, restores: &r.restoration}
	if err := r.checkObjects(ctx); err != nil {
		return sub, err
	}
	d, err := r.parts.Definitions.Read(ctx, r.release.ID, r.records.Find(r.release.Conf.Key), r.records.Find(r.release.Code.Key))
	if err != nil {
		return sub, err
	}
	if sub.ConfJSON, err = d.ConfToResubmit(r.parts.Settings.Storm, r.storms, r.caller.User); err != nil {
		return sub, err
	}
	sub.Code = d.Code
	for _, dependency := range r.release.Dependencies {
		if err := r.provide(ctx, dependency, sub.Code); err != nil {
			return sub, err
		}
	}
	return sub, nil
}

// checkObjects asks the bucket, since a local copy may be the last. It reads what the release holds from end to end. A
// mapped blob can be of any size, so it only looks for those.
func (r *restorer) checkObjects(ctx context.Context) error {
	for _, key := range r.release.Mapped {
		if err := r.probe(ctx, r.records.Find(key)); err != nil {
			return fmt.Errorf("blob %q: %w", key, err)
		}
	}
	for _, h := range r.release.Contents() {
		if err := r.verify(ctx, r.records.Find(h.Key)); err != nil {
			return fmt.Errorf("its copy of blob %q: %w", h.From, err)
		}
	}
	return nil
}

func (r *restorer) probe(ctx context.Context, record *blobstore.Record) error {
	ctx, cancel := context.WithTimeout(ctx, probeWait)
	defer cancel()
	return stored.Probe(ctx, r.parts.Store, record.Content)
}

// verify probes first, because a read would wait out an outage.
func (r *restorer) verify(ctx context.Context, record *blobstore.Record) error {
	if err := r.probe(ctx, record); err != nil {
		return err
	}
	return r.parts.Store.Copy(ctx, io.Discard, record.Content)
}

// provide sees to it that the code names a blob with a dependency's content. It changes no blob that exists: if the key has
// one that will not do, the content gets a new key.
func (r *restorer) provide(ctx context.Context, d topology.Dependency, code *wire.StormTopology) error {
	if !r.mayRead(d) {
		return fmt.Errorf("%w: %s had no read right on blob %q, a dependency of release %d", auth.ErrDenied, r.caller, d.From, r.release.Number)
	}
	key := d.From
	if existing := r.records.Find(key); existing != nil {
		if r.mayShare(ctx, d, existing, code) {
			return nil
		}
		key = "dep-" + uuid.NewString() + ".jar"
		replaceAll(code.DependencyJars, d.From, key)
		replaceAll(code.DependencyArtifacts, d.From, key)
	}
	var acl blobstore.ACL
	if d.Public { // other users' submits will count on an artifact that they find
		acl = blobstore.ACL{{Rights: blobstore.Read}}
	}
	acl, err := acl.Normalize(r.caller.User, blobstore.All)
	r.edits[key] = blobstore.Edit{Key: key, Source: d.Key, Meta: blobstore.Meta{ACL: acl}}
	if d.Owned || key != d.From {
		r.owned = append(r.owned, key)
	}
	return err
}

// mayRead goes by the ACL that a dependency had. One that the topology owned is as much part of the release as its jar.
func (r *restorer) mayRead(d topology.Dependency) bool {
	return d.Owned || d.Public || r.caller.BlobRights&blobstore.Read != 0 || r.caller.User != "" && slices.Contains(d.Readers, r.caller.User)
}

// mayShare reports whether an existing blob can serve as the dependency. One that a topology owned may be about to go.
func (r *restorer) mayShare(ctx context.Context, d topology.Dependency, existing *blobstore.Record, code *wire.StormTopology) bool {
	if d.Owned || existing.SHA256 != d.SHA256 {
		return false
	}
	further := blobstore.Read
	if slices.Contains(code.DependencyJars, d.From) {
		further = blobstore.Write
	}
	rights := blobRights{store: r.parts.Store, storm: r.parts.Settings.Storm, owner: cmp.Or(r.caller.User, osUser())}
	if rights.check(blobstore.As(ctx, r.caller.OnBlobs()), "a dependency", []string{d.From}, further) != nil {
		return false
	}
	return existing.Object == r.records.Find(d.Key).Object || r.verify(ctx, existing) == nil
}

func replaceAll(keys []string, old, key string) {
	for i := range keys {
		if keys[i] == old {
			keys[i] = key
		}
	}
}
