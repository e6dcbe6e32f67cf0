package bucket

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

const (
	// ProbesPrefix is outside all that a store lists, so nothing trips over a probe, even one that is left behind.
	ProbesPrefix = "probes/"
	probeContent = "A test of Nimbo's permissions, which is safe to delete.\n"
	// tidyTimeout is how long a probe is still being removed after its context has ended.
	tidyTimeout = 5 * time.Second
)

// The guarantees of docs/operations.md that depend on the store.
const (
	durable    = "Acknowledged means durable"
	rightBytes = "Never wrong bytes"
)

// ErrUnfit is an ErrMisconfigured for a store that cannot keep one of Nimbo's guarantees.
var ErrUnfit = fmt.Errorf("%w: the bucket in nimbo.store.url cannot keep the guarantee", ErrMisconfigured)

var errListingLags = unfit(durable, "objects are not listed as soon as they are written, so a recovery could miss them")

func unfit(guarantee, format string, args ...any) error {
	return fmt.Errorf("%w %q: %s", ErrUnfit, guarantee, fmt.Sprintf(format, args...))
}

func newProbeName() string { return ProbesPrefix + strings.ToLower(rand.Text()) }

// tidy removes a probe. It also follows a write that failed, which may have happened all the same.
func tidy(ctx context.Context, name string, remove func(context.Context, string) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	return remove(ctx, name)
}

// Learn finds out how a store verifies writes and lists uploads, unless that is known. It writes, and leaves nothing.
// It is ErrUnfit if the store has no way to verify a write.
func Learn(ctx context.Context, b Bucket) error {
	s, ok := b.(*s3)
	if !ok {
		return nil
	}
	var uploads errgroup.Group
	uploads.Go(func() error {
		_, err := s.listsUploadsByPrefix.get(ctx, s.tryUploadPrefix)
		return err
	})
	_, err := s.methodForObjects(ctx)
	return cmp.Or(err, uploads.Wait())
}

// tryUploadPrefix reports whether the store finds an unfinished upload by less than its whole name.
func (s *s3) tryUploadPrefix(ctx context.Context) (found bool, err error) {
	name := newProbeName()
	defer func() { _ = tidy(ctx, name, s.Abort) }()
	if _, err := s.begin(ctx, name, byContentMD5); err != nil {
		return false, err
	}
	err = s.retry(ctx, func(ctx context.Context) error {
		uploads, err := s.uploads(ctx, s.prefix+ProbesPrefix)
		found = slices.ContainsFunc(uploads, func(u minio.ObjectMultipartInfo) bool { return u.Key == s.prefix+name })
		return err
	})
	return found, err
}

// Vet tries all that the guarantees need of a store that is about to be used for the first time. It is ErrUnfit if one
// of them cannot be kept.
func Vet(ctx context.Context, b Bucket) error {
	s, ok := b.(*s3)
	if !ok {
		return nil
	}
	if err := s.tryConsistency(ctx); err != nil {
		return err
	}
	_, err := s.methodForParts(ctx)
	return err
}

// tryConsistency looks for a few objects as soon as they are written. That cannot prove a store consistent, but it
// finds one that lags.
func (s *s3) tryConsistency(ctx context.Context) error {
	base := newProbeName()
	var names []string
	for _, suffix := range []string{"-a", "-b", "-c"} {
		name := base + suffix
		names = append(names, name)
		defer func() { _ = tidy(ctx, name, s.Delete) }()
		if err := WriteAll(ctx, s, name, []byte(name)); err != nil {
			return err
		}
	}
	data, err := ReadAll(ctx, s, names[len(names)-1])
	if errors.Is(err, ErrNotFound) || err == nil && string(data) != names[len(names)-1] {
		return unfit(durable, "an object cannot be read as soon as it is written")
	} else if err != nil {
		return err
	}
	unlisted := slices.Clone(names)
	for entry, err := range s.List(ctx, base, "") {
		if err != nil {
			return err
		}
		unlisted = slices.DeleteFunc(unlisted, func(name string) bool { return name == entry.Name })
	}
	if len(unlisted) > 0 {
		return errListingLags
	}
	return nil
}
