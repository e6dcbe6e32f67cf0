// Package transfer connects an upload or download to a local file, and shows its progress on a terminal.
package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// standard is the path that stands for standard input or output.
const standard = "-"

// From passes the content of path to upload. It can seek if path is a regular file.
func From(ctx context.Context, path, label string, upload func(io.Reader) error) error {
	file := os.Stdin
	if path != standard {
		var err error
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
	}
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory; a blob holds one file, so make an archive of it first", file.Name())
	case isTerminal(file):
		fmt.Fprintln(os.Stderr, "Type the content, and end it with Ctrl-D.")
		return upload(file)
	case info.Mode().IsRegular():
		m := startMeter(label, info.Size())
		defer m.stop()
		return upload(meteredFile{file, m})
	}
	m := startMeter(label, 0)
	defer m.stop()
	return upload(io.TeeReader(pipe{ctx, file}, m))
}

type meteredFile struct {
	file  *os.File
	meter *meter
}

func (f meteredFile) Read(p []byte) (int, error) {
	n, err := f.file.Read(p)
	f.meter.done.Add(int64(n))
	return n, err
}

func (f meteredFile) Seek(offset int64, whence int) (int64, error) {
	position, err := f.file.Seek(offset, whence)
	f.meter.done.Store(position)
	return position, err
}

// A pipe distrusts its end for a moment. Ctrl-C also kills the program that feeds the pipe, and that end can arrive
// before our own signal does; taking it for real would store half of the content.
type pipe struct {
	ctx  context.Context
	file *os.File
}

func (p pipe) Read(buf []byte) (int, error) {
	n, err := p.file.Read(buf)
	if errors.Is(err, io.EOF) {
		select {
		case <-p.ctx.Done():
			return n, p.ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
	return n, err
}

// To lets download write the content of path. A regular file appears or changes only if download succeeds.
func To(path, label string, download func(io.Writer) error) error {
	write := func(file *os.File) error {
		if isTerminal(file) {
			return download(file)
		}
		m := startMeter(label, 0)
		defer m.stop()
		return download(io.MultiWriter(file, m))
	}
	if path == standard || path == "/dev/stdout" {
		return write(os.Stdout)
	}

	// Opening the file refuses a directory or a read-only file, which a rename would not.
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) && path != "" {
		return replace(path, nil, write)
	} else if err != nil {
		return err
	}
	defer file.Close()
	old, err := file.Stat()
	if err != nil {
		return err
	}
	if !old.Mode().IsRegular() {
		return write(file)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	return replace(path, old, write)
}

// replace writes a file beside path and renames it into place, with the permissions of old if there is one.
func replace(path string, old fs.FileInfo, write func(*os.File) error) error {
	dir, _ := filepath.Split(path)
	temp, err := os.OpenFile(dir+".nimbo-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return fmt.Errorf("create %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(temp.Name())
	defer temp.Close()
	if old != nil {
		if err := temp.Chmod(old.Mode().Perm()); err != nil {
			return err
		}
	}
	if err := write(temp); err != nil {
		return err
	}
	if err := errors.Join(temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
