package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// uploadsDir holds every write until it is whole, in a file named <random>-<escaped object name>.
const uploadsDir = ".uploads"

func (d *directory) Put(ctx context.Context, name string, body *io.SectionReader, crc32c uint32) error {
	return d.do(ctx, "write", name, func() error { return d.write(ctx, name, body, crc32c, os.Rename) })
}

func (d *directory) Create(ctx context.Context, name string, data []byte) error {
	return d.do(ctx, "create", name, func() error {
		// Unlike a rename, a link never replaces its target.
		err := d.write(ctx, name, section(data), checksum(data), os.Link)
		if errors.Is(err, fs.ErrExist) {
			return ErrExists
		}
		return err
	})
}

func (d *directory) write(ctx context.Context, name string, body *io.SectionReader, crc32c uint32, move func(from, to string) error) error {
	temp, err := d.newTemp(name)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temp) }()
	if err := writePart(ctx, temp, Part{Body: body, CRC32C: crc32c}); err != nil {
		return err
	}
	return d.publish(temp, name, move)
}

func (d *directory) newTemp(name string) (string, error) {
	if err := d.makeParents(uploadsDir + "/"); err != nil {
		return "", err
	}
	temp := filepath.Join(d.root, uploadsDir, rand.Text()+"-"+url.PathEscape(name))
	return temp, os.WriteFile(temp, nil, 0o600)
}

func writePart(ctx context.Context, temp string, part Part) error {
	file, err := os.OpenFile(temp, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.NewOffsetWriter(file, part.Offset), &checkedBody{ctx: ctx, body: part.Body, want: part.CRC32C})
	return errors.Join(err, file.Close())
}

// publish makes temp durable, and then its name.
func (d *directory) publish(temp, name string, move func(from, to string) error) error {
	if err := syncPath(temp); err != nil {
		return err
	}
	if err := d.makeParents(name); err != nil {
		return err
	}
	if err := move(temp, d.path(name)); err != nil {
		return err
	}
	return d.syncParents(name)
}

// makeParents creates the directories of name, but never the root: a store that has gone must not restart empty.
func (d *directory) makeParents(name string) error {
	for i, c := range name {
		if c != '/' {
			continue
		}
		if err := os.Mkdir(d.path(name[:i]), 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// syncParents goes up to the root, because another process may have made a directory and not yet synced it.
func (d *directory) syncParents(name string) error {
	for name != "." {
		name = path.Dir(name)
		if err := syncPath(d.path(name)); err != nil {
			return err
		}
	}
	return nil
}

// makeDirectory is a durable os.MkdirAll.
func makeDirectory(dir string) error {
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDirectory(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncPath(filepath.Dir(dir))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// fileUpload writes each part in place. It keeps no file open, so an abandoned upload leaks no descriptor.
type fileUpload struct {
	dir        *directory
	name, temp string
	parts      partList
}

func (d *directory) Begin(ctx context.Context, name string) (Multipart, error) {
	upload := &fileUpload{dir: d, name: name}
	err := d.do(ctx, "begin upload of", name, func() (err error) {
		upload.temp, err = d.newTemp(name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return upload, nil
}

func (u *fileUpload) Put(ctx context.Context, part Part) error {
	return u.dir.do(ctx, "write part of", u.name, func() error {
		err := u.parts.put(part, func() (string, error) { return "", writePart(ctx, u.temp, part) })
		if u.dir.absent(err) {
			return errAborted
		}
		return err
	})
}

func (u *fileUpload) Complete(ctx context.Context) error {
	return u.dir.do(ctx, "complete upload of", u.name, func() error {
		_, size, err := u.parts.whole()
		if err != nil {
			return err
		}
		// A refused part may have left bytes beyond the end.
		if err = os.Truncate(u.temp, size); err == nil {
			err = u.dir.publish(u.temp, u.name, os.Rename)
		}
		if !u.dir.absent(err) {
			return err
		}
		if entry, err := u.dir.stat(u.name); err == nil && entry.Size == size {
			return u.dir.syncParents(u.name)
		}
		return errAborted
	})
}

// temps returns the temporary files of each name.
func (d *directory) temps() (map[string][]string, error) {
	files, err := os.ReadDir(d.path(uploadsDir))
	if err != nil && !d.absent(err) {
		return nil, err
	}
	temps := map[string][]string{}
	for _, file := range files {
		_, escaped, _ := strings.Cut(file.Name(), "-")
		if name, err := url.PathUnescape(escaped); err == nil && checkName(name) == nil {
			temps[name] = append(temps[name], filepath.Join(d.root, uploadsDir, file.Name()))
		}
	}
	return temps, nil
}

func (d *directory) Unfinished(ctx context.Context, prefix string) ([]string, error) {
	temps, err := d.temps()
	if err := errors.Join(ctx.Err(), d.classify(err)); err != nil {
		return nil, describe(d, "list uploads of", prefix, err)
	}
	var names []string
	for name := range temps {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

func (d *directory) Abort(ctx context.Context, name string) error {
	return d.do(ctx, "abort uploads of", name, func() error {
		temps, err := d.temps()
		if err != nil {
			return err
		}
		for _, temp := range temps[name] {
			if err := os.Remove(temp); err != nil && !d.absent(err) {
				return err
			}
		}
		return nil
	})
}
