package bucket

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
)

func newDirectory(t *testing.T) *directory {
	return open(t, Config{URL: "file://" + t.TempDir() + "/store"}).(*directory)
}

func TestDirectoryThatHasGoneIsNotEmpty(t *testing.T) {
	d := newDirectory(t)
	must(t, os.Remove(d.root))
	wantEveryCallFails(t, d, ErrMisconfigured, "nimbo.store.url")

	must(t, os.WriteFile(d.root, nil, 0o600))
	_, err := Open(Config{URL: d.String()})
	wantError(t, err, ErrMisconfigured, "not a directory")
}

func TestDirectoryIsNoObject(t *testing.T) {
	d := newDirectory(t)
	must(t, WriteAll(t.Context(), d, "objects/a", nil))
	wantAbsent(t, d, "objects")
	must(t, d.Delete(t.Context(), "objects"))
	wantNames(t, d, "", "", "objects/a")
}

func TestDirectoryCreateHasOneWinner(t *testing.T) {
	url := newDirectory(t).String()
	var winners atomic.Int32
	var group errgroup.Group
	for i := range 8 {
		b := open(t, Config{URL: url})
		group.Go(func() error {
			err := b.Create(t.Context(), "new/name", []byte{byte(i)})
			if err == nil {
				winners.Add(1)
			} else if errors.Is(err, ErrExists) {
				return nil
			}
			return err
		})
	}
	must(t, group.Wait())
	if winners.Load() != 1 {
		t.Errorf("%d calls created the object", winners.Load())
	}
}

func TestDirectoryFindsWhatACrashedPutLeft(t *testing.T) {
	d := newDirectory(t)
	_, err := d.newTemp("records/1-2")
	must(t, err)
	wantNames(t, d, "", "")
	wantUnfinished(t, d, "rec", "records/1-2")
	must(t, d.Abort(t.Context(), "records/1-2"))
	wantUnfinished(t, d, "")
}

func TestDirectoryFileTruncatedDuringRead(t *testing.T) {
	d := newDirectory(t)
	must(t, WriteAll(t.Context(), d, "a", random(100)))
	body, err := d.Get(t.Context(), "a", 0, -1)
	must(t, err)
	defer body.Close()
	must(t, os.Truncate(filepath.Join(d.root, "a"), 50))
	_, err = io.ReadAll(body)
	wantError(t, err, ErrCorrupt, "ends at byte 50")
}

func TestDirectoryClassifiesSystemErrors(t *testing.T) {
	d := newDirectory(t)
	for errno, want := range map[syscall.Errno]error{
		syscall.ENOSPC: ErrUnavailable, syscall.EIO: ErrUnavailable, syscall.EACCES: ErrMisconfigured, syscall.EROFS: ErrMisconfigured,
	} {
		wantError(t, d.classify(&fs.PathError{Op: "write", Path: "a", Err: errno}), want, errno.Error())
	}
}
