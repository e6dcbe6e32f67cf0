package client

import (
	"context"
	"fmt"
	"io"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// Download writes the blob's content to w, or fails with [ErrNotFound]. It returns the number of bytes written.
//
// All that it writes belongs to one version. If the leader is lost, it resumes that version on the next one, or fails
// with [ErrChanged] if the blob has been updated since.
func (c *Client) Download(ctx context.Context, key string, w io.Writer) (int64, error) {
	return c.download(ctx, key, w, func(nimbus *conn) (*wire.BeginDownloadResult_, error) { return nimbus.BeginBlobDownload(ctx, key) })
}

func (c *Client) download(ctx context.Context, key string, w io.Writer, begin func(*conn) (*wire.BeginDownloadResult_, error)) (int64, error) {
	d := &download{begin: begin, w: w}
	err := c.retry(ctx, &d.written, func() error {
		return c.withLeader(ctx, func(nimbus *conn) error { return d.attempt(ctx, nimbus) })
	})
	return d.written, about("download", key, err)
}

type download struct {
	begin   func(*conn) (*wire.BeginDownloadResult_, error)
	w       io.Writer
	written int64
	content *wire.BeginDownloadResult_ // what the written bytes belong to
}

func (d *download) attempt(ctx context.Context, nimbus *conn) error {
	content, err := d.begin(nimbus)
	if err != nil {
		return err
	}
	if d.written > 0 && (content.Version != d.content.Version || content.GetDataSize() != d.content.GetDataSize()) {
		return fmt.Errorf("%w: version %d replaced version %d", ErrChanged, content.Version, d.content.Version)
	}
	d.content = content

	// The protocol has no offsets, so a resumed download reads from the start and drops what is already written.
	for received := int64(0); ; {
		chunk, err := nimbus.DownloadBlobChunk(ctx, content.Session)
		if err != nil {
			return err
		}
		if chunk == nil {
			return errNoResult
		}
		received += int64(len(chunk))
		size, end := content.GetDataSize(), len(chunk) == 0
		if content.IsSetDataSize() && (received > size || end && received < size) {
			return fmt.Errorf("the server announced %d bytes but sent %d", size, received)
		}
		if end {
			return nil
		}
		if fresh := received - d.written; fresh > 0 {
			if err := d.write(chunk[int64(len(chunk))-fresh:]); err != nil {
				return final{err}
			}
		}
	}
}

func (d *download) write(data []byte) error {
	n, err := d.w.Write(data)
	d.written += int64(n)
	if err == nil && n < len(data) {
		return io.ErrShortWrite
	}
	return err
}
