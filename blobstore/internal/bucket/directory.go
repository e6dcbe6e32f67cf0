package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// directory keeps each object in the file of the same name. It holds no state, so processes can share a root.
type directory struct {
	root, url string
}

func openDirectory(u *url.URL) (Bucket, error) {
	if (u.Host != "" && u.Host != "localhost") || !filepath.IsAbs(u.Path) {
		return nil, misconfigured("nimbo.store.url is %q; want an absolute path with three slashes, as in file:///var/lib/nimbo", u)
	}
	d := &directory{root: filepath.Clean(u.Path), url: strings.TrimRight(u.String(), "/")}
	if err := makeDirectory(d.root); err != nil {
		return nil, fmt.Errorf("open %s: %w", d, d.classify(err))
	}
	return d, nil
}

func (d *directory) String() string { return d.url }

func (d *directory) Now() time.Time { return time.Now() }

func (d *directory) path(name string) string { return filepath.Join(d.root, filepath.FromSlash(name)) }

// do runs one operation on a name and classifies its error.
func (d *directory) do(ctx context.Context, op, name string, run func() error) error {
	err := errors.Join(ctx.Err(), checkName(name))
	if err == nil {
		err = d.classify(run())
	}
	return describe(d, op, name, err)
}

// classify sorts the file system's errors. A root that has gone, as when a volume is unmounted, explains any of them.
func (d *directory) classify(err error) error {
	var errno syscall.Errno
	if !errors.As(err, &errno) || errors.As(err, new(bodyError)) {
		return err
	}
	if errors.Is(err, fs.ErrPermission) || errno == syscall.EROFS {
		return misconfigured("cannot use the directory in nimbo.store.url: %w", err)
	}
	if errno != syscall.ENOENT && errno != syscall.ENOTDIR {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if rootErr := d.checkRoot(); rootErr != nil {
		return rootErr
	}
	return err
}

func (d *directory) checkRoot() error {
	if info, err := os.Stat(d.root); err != nil || !info.IsDir() {
		return misconfigured("nimbo.store.url names %s, which is missing or not a directory", d.root)
	}
	return nil
}

// absent reports whether err means that a path is missing under a root that is there.
func (d *directory) absent(err error) bool {
	return (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)) && d.checkRoot() == nil
}

func (d *directory) stat(name string) (Entry, error) {
	info, err := os.Stat(d.path(name))
	switch {
	case d.absent(err), err == nil && !info.Mode().IsRegular():
		return Entry{}, ErrNotFound
	case err != nil:
		return Entry{}, err
	}
	return Entry{Name: name, Size: info.Size(), Modified: info.ModTime()}, nil
}

func (d *directory) Stat(ctx context.Context, name string) (entry Entry, err error) {
	err = d.do(ctx, "stat", name, func() (err error) {
		entry, err = d.stat(name)
		return err
	})
	return entry, err
}

// CheckEncryption has nothing to check, since a directory encrypts nothing.
func (d *directory) CheckEncryption(context.Context, string) error { return nil }

func (d *directory) Get(ctx context.Context, name string, offset, length int64) (body io.ReadCloser, err error) {
	err = d.do(ctx, "read", name, func() error {
		file, err := os.Open(d.path(name))
		if d.absent(err) {
			return ErrNotFound
		} else if err != nil {
			return err
		}
		info, err := file.Stat()
		if err == nil && !info.Mode().IsRegular() {
			err = ErrNotFound
		} else if err == nil {
			length, err = span(info.Size(), offset, length)
		}
		if err != nil {
			return errors.Join(err, file.Close())
		}
		body = &fileReader{ctx: ctx, dir: d, name: name, file: file, offset: offset, end: offset + length}
		return nil
	})
	return body, err
}

type fileReader struct {
	ctx         context.Context
	dir         *directory
	name        string
	file        *os.File
	offset, end int64
}

func (r *fileReader) Read(p []byte) (int, error) {
	if r.offset == r.end {
		return 0, io.EOF
	}
	if err := r.ctx.Err(); err != nil {
		return 0, describe(r.dir, "read", r.name, err)
	}
	n, err := r.file.ReadAt(p[:min(int64(len(p)), r.end-r.offset)], r.offset)
	r.offset += int64(n)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: the object ends at byte %d, want %d", ErrCorrupt, r.offset, r.end)
	}
	return n, describe(r.dir, "read", r.name, r.dir.classify(err))
}

func (r *fileReader) Close() error { return r.file.Close() }

func (d *directory) Delete(ctx context.Context, name string) error {
	return d.do(ctx, "delete", name, func() error {
		if _, err := d.stat(name); errors.Is(err, ErrNotFound) {
			return nil
		}
		if err := os.Remove(d.path(name)); err != nil && !d.absent(err) {
			return err
		}
		return syncPath(filepath.Dir(d.path(name)))
	})
}

func (d *directory) List(ctx context.Context, prefix, after string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		err := d.walk(ctx, "", prefix, after, yield)
		if err != nil && !errors.Is(err, fs.SkipAll) {
			yield(Entry{}, describe(d, "list", prefix, d.classify(err)))
		}
	}
}

// walk yields what List wants from under dir, which is empty or ends in a slash. It returns fs.SkipAll when told to
// stop.
func (d *directory) walk(ctx context.Context, dir, prefix, after string, yield func(Entry, error) bool) error {
	names, err := d.children(ctx, dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		wanted := strings.HasPrefix(name, prefix)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case strings.HasSuffix(name, "/"):
			if (wanted || strings.HasPrefix(prefix, name)) && (name > after || strings.HasPrefix(after, name)) {
				if err := d.walk(ctx, name, prefix, after, yield); err != nil {
					return err
				}
			}
		case wanted && name > after:
			if entry, err := d.stat(name); err == nil && !yield(entry, nil) {
				return fs.SkipAll
			} else if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
	}
	return nil
}

// children returns the names in dir. Directories end in a slash, which sorts them where their contents belong.
func (d *directory) children(ctx context.Context, dir string) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(d.path(dir))
	if err != nil && !d.absent(err) {
		return nil, err
	}
	var names []string
	for _, file := range files {
		switch name := dir + file.Name(); {
		case checkName(name) != nil, name == "lost+found": // the root may be a volume of its own
		case file.IsDir():
			names = append(names, name+"/")
		default:
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}
