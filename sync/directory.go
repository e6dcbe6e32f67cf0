package blobsync

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"

	"github.com/nimbo-project/nimbo/blobstore"
)

// The directory holds complete copies, each named by its object, a lock and temporary files. No other file is touched.
const (
	lockName    = "lock"
	tempPattern = "nimbo-*.tmp"
)

var tempName = regexp.MustCompile(`^nimbo-\d+\.tmp$`)

// directory is the files of a Mirror. Nothing is synced to disk, since a copy is verified before it is trusted.
type directory struct {
	path string
	// writeAt and free stand for the file system's space, so that tests can make it small.
	writeAt func(file *os.File, p []byte, offset int64) (int, error)
	free    func() int64

	mu        sync.Mutex
	lock      *os.File
	leftovers []string // temporary files that could not be removed
}

func openDirectory(path string) (*directory, error) {
	d := &directory{path: path, writeAt: (*os.File).WriteAt, free: func() int64 { return freeSpace(path) }}
	return d, d.claim()
}

// freeSpace returns plenty if the file system does not say. A write will tell.
func freeSpace(path string) int64 {
	var stat syscall.Statfs_t
	if syscall.Statfs(path, &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64 / 2
	}
	return int64(min(float64(stat.Bavail)*float64(stat.Bsize), math.MaxInt64/2))
}

// claim creates and locks the directory, again if it was wiped since the last call.
func (d *directory) claim() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.locked() {
		return nil
	}
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return fmt.Errorf("create the blobs directory (storm.local.dir): %w", err)
	}
	lock, err := os.OpenFile(d.file(lockName), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return fmt.Errorf("lock the blobs directory (storm.local.dir): %w", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = lock.Close()
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return fmt.Errorf("lock the blobs directory (storm.local.dir): %w", err)
		}
		return fmt.Errorf("%s is in use by another Nimbo; give each its own storm.local.dir: %w", d.path, err)
	}
	if d.lock != nil {
		_ = d.lock.Close()
	}
	d.lock = lock
	return nil
}

// locked reports whether the directory's lock file is the one that we hold. After a wipe it may be another process's.
func (d *directory) locked() bool {
	held, err := d.lock.Stat() // fails before the first claim
	if err != nil {
		return false
	}
	current, err := os.Stat(d.file(lockName))
	return err == nil && os.SameFile(held, current)
}

func (d *directory) close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lock.Close()
}

func (d *directory) file(name string) string { return filepath.Join(d.path, name) }

// remove ignores failure: the next pass over the directory tries again.
func (d *directory) remove(name string) { _ = os.Remove(d.file(name)) }

func (d *directory) createTemp() (*os.File, error) {
	file, err := os.CreateTemp(d.path, tempPattern)
	if errors.Is(err, os.ErrNotExist) {
		if err = d.claim(); err == nil {
			file, err = os.CreateTemp(d.path, tempPattern)
		}
	}
	return file, err
}

// removeTemp leaves a file that it cannot remove to the next probe.
func (d *directory) removeTemp(path string) {
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.leftovers = append(d.leftovers, path)
	}
}

// probe does what an upload would.
func (d *directory) probe() error {
	d.mu.Lock()
	leftovers := d.leftovers
	d.leftovers = nil
	d.mu.Unlock()
	for _, path := range leftovers {
		d.removeTemp(path)
	}
	if err := d.claim(); err != nil {
		return err
	}
	file, err := d.createTemp()
	if err != nil {
		return err
	}
	defer d.removeTemp(file.Name())
	_, err = d.writeAt(file, []byte{0}, 0) // a full disk may still take an empty file
	return errors.Join(err, file.Close())
}

// publish gives a temporary file its object's name.
func (d *directory) publish(file *os.File, object string) (os.FileInfo, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return info, os.Rename(file.Name(), d.file(object))
}

// inventory removes an earlier process's temporary files and returns its copies, oldest first.
func (d *directory) inventory() ([]os.FileInfo, error) {
	entries, err := d.entries()
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if tempName.MatchString(entry.Name()) {
			d.remove(entry.Name())
		}
	}
	copies, err := copiesAmong(entries)
	slices.SortFunc(copies, func(a, b os.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return copies, err
}

// copiesAmong fails rather than leave out a file that may be there.
func copiesAmong(entries []os.DirEntry) (copies []os.FileInfo, err error) {
	for _, entry := range entries {
		if !blobstore.IsObject(entry.Name()) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			copies = append(copies, info)
		} else if !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	return copies, nil
}

// entries returns the regular files, in no order.
func (d *directory) entries() ([]os.DirEntry, error) {
	dir, err := os.Open(d.path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	return slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !e.Type().IsRegular() }), err
}
