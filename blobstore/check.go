package blobstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/nimbo-project/nimbo/blobstore/internal/bucket"
	"github.com/nimbo-project/nimbo/internal/coord"
)

// CheckOptions say how far a check goes.
type CheckOptions struct {
	// Sample is the share of blobs, from 0 to 1, whose bytes and whose record in the bucket are read and compared.
	Sample float64
	Repair bool
	// Copies is a Nimbus's blobs directory, from which a repair can upload lost content again.
	Copies string
}

// Checked is the result of a check.
type Checked struct {
	Blobs   int      `json:"blobs"`
	Bytes   int64    `json:"bytes"`
	Read    int      `json:"read"` // blobs whose bytes were compared
	Damages []Damage `json:"damages"`
}

// Damage is something wrong with one key.
type Damage struct {
	Key      string `json:"key"`
	Problem  string `json:"problem"`
	Repaired bool   `json:"repaired"`
}

// checker is one check under way.
type checker struct {
	*Store
	CheckOptions
	objects map[string]bucket.Entry
	copied  map[string][]recordEntry

	mu     sync.Mutex
	result Checked
}

// Check compares ZooKeeper's records with the bucket. It is safe beside writers: what looks wrong about a key counts
// only if the key has not changed meanwhile.
func (s *Store) Check(ctx context.Context, options CheckOptions) (Checked, error) {
	c := &checker{Store: s, CheckOptions: options, result: Checked{Damages: []Damage{}}}
	if err := s.check(ctx); err != nil {
		return c.result, err
	}
	before, err := s.readHead(ctx)
	if err != nil {
		return c.result, err
	}
	records, err := s.readAll(ctx, nil)
	if err != nil {
		return c.result, err
	}
	after, err := s.readHead(ctx)
	if err != nil {
		return c.result, err
	}
	if c.copied, err = s.listHistories(ctx, after.Revision, !options.Repair); err != nil {
		return c.result, err
	}
	if c.objects, err = s.listObjects(ctx); err != nil {
		return c.result, err
	}
	if err = inParallel(ctx, records, c.checkBlob); err == nil {
		err = c.findForgotten(ctx, records, before.Revision)
	}
	slices.SortStableFunc(c.result.Damages, func(a, b Damage) int { return strings.Compare(a.Key, b.Key) })
	return c.result, err
}

func (c *checker) checkBlob(ctx context.Context, r *Record) error {
	sampled := rand.Float64() < c.Sample
	c.mu.Lock()
	c.result.Blobs, c.result.Bytes = c.result.Blobs+1, c.result.Bytes+r.Size
	if sampled {
		c.result.Read++
	}
	c.mu.Unlock()

	recordProblem, err := c.checkRecord(ctx, r, sampled)
	if err != nil {
		return err
	}
	contentProblem, err := c.checkContent(ctx, r, sampled)
	if err != nil || recordProblem == "" && contentProblem == "" {
		return err
	}
	if now, err := c.Get(ctx, r.Key); errors.Is(err, ErrNotFound) || err == nil && now.Revision != r.Revision {
		return nil
	} else if err != nil {
		return err
	}
	c.report(r.Key, recordProblem, func() error { return c.copyRecord(ctx, r) })
	c.report(r.Key, contentProblem, func() error { return c.uploadAgain(ctx, r) })
	return nil
}

func (c *checker) checkRecord(ctx context.Context, r *Record, read bool) (problem string, err error) {
	if !slices.ContainsFunc(c.copied[keyHash(r.Key)], func(e recordEntry) bool { return e.revision == r.Revision }) {
		return "its record is not in the bucket", nil
	}
	if read {
		err = c.readRecords(ctx, []string{recordName(r)}, func(_ string, stored *Record, damage error) error {
			if damage != nil || string(toJSON(stored.withoutHints())) != string(toJSON(r.withoutHints())) {
				problem = "its record in the bucket differs from ZooKeeper's"
			}
			return nil
		})
	}
	return problem, err
}

func (c *checker) checkContent(ctx context.Context, r *Record, read bool) (problem string, err error) {
	switch entry, ok := c.objects[r.Object]; {
	case !ok:
		return objectName(r.Object) + " is not in the bucket", nil
	case entry.Size != r.Size:
		return fmt.Sprintf("%s has %d bytes in place of %d", entry.Name, entry.Size, r.Size), nil
	case !read:
		return "", nil
	}
	err = c.Copy(ctx, io.Discard, r.Content)
	if errors.Is(err, ErrCorrupt) {
		return objectName(r.Object) + " has the wrong SHA-256", nil
	}
	return "", err
}

// findForgotten looks for keys that exist according to the bucket, and whose znode is missing or unreadable.
func (c *checker) findForgotten(ctx context.Context, records []*Record, before Revision) error {
	for _, r := range records {
		delete(c.copied, keyHash(r.Key))
	}
	var names []string
	for _, history := range c.copied {
		if last := history[len(history)-1]; last.revision.Compare(before) <= 0 {
			names = append(names, last.Name)
		}
	}
	return c.readRecords(ctx, names, func(name string, r *Record, damage error) error {
		if damage != nil {
			c.report(name, damage.Error(), func() error { return errors.New("nothing else has this record") })
		} else if _, stored := c.objects[r.Object]; stored {
			c.report(r.Key, "its record is missing or unreadable in ZooKeeper", func() error { return c.commitAgain(ctx, r) })
		}
		return nil
	})
}

// report notes a problem, if there is one, and repairs it if asked to.
func (c *checker) report(key, problem string, repair func() error) {
	if problem == "" {
		return
	}
	damage := Damage{Key: key, Problem: problem}
	if c.Repair {
		if err := repair(); err != nil {
			damage.Problem += "; " + err.Error()
		} else {
			damage.Repaired = true
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.result.Damages = append(c.result.Damages, damage)
}

// commitAgain puts a record from the bucket back into ZooKeeper.
func (c *checker) commitAgain(ctx context.Context, r *Record) error {
	if node, err := c.zk.Get(ctx, blobPath(r.Key)); err == nil {
		if _, err := decodeRecord(r.Key, node.Data); err != nil {
			if err := c.zk.Multi(ctx, coord.Delete(blobPath(r.Key), node.Version)); err != nil {
				return err
			}
		}
	}
	_, err := c.commit(ctx, &change{key: r.Key, imported: r.Imported, next: func(v view) (Record, error) {
		if v.current != nil {
			return Record{}, ErrExists
		}
		return *r, nil
	}})
	return err
}

// uploadAgain replaces lost content with this machine's copy of it. The version stays, so no worker restarts.
func (c *checker) uploadAgain(ctx context.Context, r *Record) error {
	file, err := os.Open(filepath.Join(c.Copies, r.Object))
	if err != nil {
		return fmt.Errorf("%s has no copy; repair on a Nimbus that has one, or restore or update the blob", c.Copies)
	}
	defer file.Close()
	_, err = c.commitFile(ctx, file, &change{key: r.Key, imported: r.Imported}, func(v view, content Content) (Record, error) {
		if content.SHA256 != r.SHA256 {
			return Record{}, fmt.Errorf("the copy in %s is damaged too", c.Copies)
		}
		if v.current == nil || v.current.Object != r.Object {
			return Record{}, ErrChanged
		}
		return v.current.withContent(content), nil
	})
	return err
}
