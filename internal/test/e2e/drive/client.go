// Package drive holds what end-to-end tests share: a raw Thrift client, a small topology, and a view of everything that
// a cluster has stored.
//
// A helper that returns no error fails the test instead, so it belongs on the test's own goroutine.
package drive

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	// Patience bounds each call and each wait. It is long because tests share a loaded machine.
	Patience = time.Minute
	// Chunk is the size in which Storm's submitter uploads.
	Chunk = 300 << 10

	// javaFrame is the largest reply that a Java client takes by default.
	javaFrame = 1 << 20
)

// Client is one connection to one Nimbus. It neither looks for the leader nor repeats a call, and it refuses a reply
// that a Java client would refuse.
type Client struct {
	*wire.NimbusClient
	Addr string

	t    testing.TB
	conn *rpc.Conn
}

// Dial connects to a host:port until the test ends.
func Dial(t testing.TB, addr string) *Client {
	t.Helper()
	c, err := TryDial(t, addr, rpc.Options{})
	Must(t, err)
	return c
}

// TryDial is Dial over the transport that the options choose.
func TryDial(t testing.TB, addr string, options rpc.Options) (*Client, error) {
	options.MaxFrame, options.Timeout = javaFrame, Patience
	conn, err := rpc.Dial(t.Context(), addr, options)
	if err != nil {
		return nil, err
	}
	c := &Client{NimbusClient: wire.NewNimbusClient(conn), Addr: addr, t: t, conn: conn}
	t.Cleanup(c.Close)
	return c, nil
}

// Own returns a client of Nimbo's own calls too, on the same connection.
func (c *Client) Own() *wire.NimboClient { return &wire.NimboClient{NimbusClient: c.NimbusClient} }

// DialLeader is Dial for a Nimbus that is about to lead. It waits until it does, and has found its store.
func DialLeader(t testing.TB, addr string) *Client {
	t.Helper()
	c := Dial(t, addr)
	c.AwaitLead()
	return c
}

// AwaitLead waits until this Nimbus leads, and has found its store.
func (c *Client) AwaitLead() {
	c.t.Helper()
	testbed.Eventually(c.t, Patience, c.Addr+" to lead", func() bool {
		_, err := c.ListBlobs(c.ctx(), "")
		return err == nil && c.Leads()
	})
}

// Close ends the connection.
func (c *Client) Close() { _ = c.conn.Close() }

func (c *Client) ctx() context.Context { return c.t.Context() }

// Leads reports whether this Nimbus takes the calls that only a leader may.
func (c *Client) Leads() bool {
	return errors.As(c.KillTopology(c.ctx(), "no-such-topology"), new(*wire.NotAliveException))
}

// Put creates a blob.
func (c *Client) Put(key string, data []byte) {
	c.t.Helper()
	Must(c.t, c.TryPut(key, data))
}

// TryPut creates a blob. It cancels an upload that fails, as Storm's client does.
func (c *Client) TryPut(key string, data []byte) error {
	session, err := c.BeginCreateBlob(c.ctx(), key, &wire.SettableBlobMeta{})
	if err != nil {
		return err
	}
	return c.upload(session, data)
}

// Update replaces a blob's content.
func (c *Client) Update(key string, data []byte) {
	c.t.Helper()
	Must(c.t, c.TryUpdate(key, data))
}

// TryUpdate is TryPut for a blob that exists.
func (c *Client) TryUpdate(key string, data []byte) error {
	session, err := c.BeginUpdateBlob(c.ctx(), key)
	if err != nil {
		return err
	}
	return c.upload(session, data)
}

func (c *Client) upload(session string, data []byte) error {
	err := c.Send(session, data, Chunk)
	if err == nil {
		err = c.FinishBlobUpload(c.ctx(), session)
	}
	if err != nil {
		_ = c.CancelBlobUpload(c.ctx(), session)
	}
	return err
}

// Begin starts the upload of a new blob, and returns its session.
func (c *Client) Begin(key string) string {
	c.t.Helper()
	session, err := c.BeginCreateBlob(c.ctx(), key, &wire.SettableBlobMeta{})
	Must(c.t, err)
	return session
}

// Send appends data to a blob's upload, in chunks of the given size.
func (c *Client) Send(session string, data []byte, size int) error {
	for chunk := range slices.Chunk(data, size) {
		if err := c.UploadBlobChunk(c.ctx(), session, chunk); err != nil {
			return err
		}
	}
	return nil
}

// Get returns a blob's content.
func (c *Client) Get(key string) []byte {
	c.t.Helper()
	data, err := c.TryGet(key)
	Must(c.t, err)
	return data
}

// TryGet returns a blob's content, or the part that came before an error.
func (c *Client) TryGet(key string) ([]byte, error) {
	begun, err := c.BeginBlobDownload(c.ctx(), key)
	if err != nil {
		return nil, err
	}
	return c.Drain(begun.Session)
}

// Drain returns the rest of a download.
func (c *Client) Drain(session string) (data []byte, err error) {
	for {
		chunk, err := c.DownloadBlobChunk(c.ctx(), session)
		if err != nil || len(chunk) == 0 {
			return data, err
		}
		data = append(data, chunk...)
	}
}

// Meta returns a blob's version, ACL and replication factor.
func (c *Client) Meta(key string) *wire.ReadableBlobMeta {
	c.t.Helper()
	meta, err := c.GetBlobMeta(c.ctx(), key)
	Must(c.t, err)
	return meta
}

// Keys returns the keys on all pages of a listing, sorted.
func (c *Client) Keys() (keys []string) {
	c.t.Helper()
	for session := ""; ; {
		page, err := c.ListBlobs(c.ctx(), session)
		Must(c.t, err)
		if len(page.Keys) == 0 {
			slices.Sort(keys)
			return keys
		}
		keys, session = append(keys, page.Keys...), page.Session
	}
}
