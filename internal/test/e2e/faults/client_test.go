package faults

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	callTimeout = 30 * time.Second
	partSize    = 8 << 20
)

// A client makes raw calls to one Nimbo, and repeats none.
type client struct {
	*workload
	*wire.NimbusClient
	ctx    context.Context
	id     int
	node   *node
	conn   *rpc.Conn
	rand   *rand.Rand
	owners int
}

func (w *workload) newClient(id int, n *node) *client {
	return &client{workload: w, ctx: w.t.Context(), id: id, node: n, rand: random(1 + id)}
}

// connect replaces a connection that has broken.
func (c *client) connect() (err error) {
	if c.conn == nil || c.conn.Err() != nil {
		c.conn, err = rpc.Dial(c.ctx, c.node.Addr, rpc.Options{Timeout: callTimeout})
		c.NimbusClient = wire.NewNimbusClient(c.conn)
	}
	return err
}

func (c *client) close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// act performs one random operation.
func (c *client) act() {
	k := c.hotKey(c.rand)
	var o op
	var err error
	switch n := c.rand.IntN(100); {
	case n < 10:
		o, err = c.upload(k, create)
	case n < 26:
		o, err = c.upload(k, update)
	case n < 30:
		o, err = c.write(k, op{verb: remove}, func() error { return c.DeleteBlob(c.ctx, k.name) })
	case n < 38:
		m := c.newMeta()
		o, err = c.write(k, op{verb: setMeta, blob: blob{meta: m}}, func() error { return c.SetBlobMeta(c.ctx, k.name, m.toWire()) })
	case n < 63:
		o, err = c.getMeta(k)
	case n < 90:
		o, err = c.download(k)
	case n < 98:
		o, err = c.download(c.anyKey(c.rand))
	case n < 99:
		o, err = c.abandon(k)
	default:
		o, err = c.uploadJar()
	}
	c.count(o, err)
}

func (c *client) count(o op, err error) {
	if isDamage(err) && o.verb == download {
		o.outcome = "content collected" // checkHistories makes sure
	} else if says(err, blobstore.ErrCorrupt, coord.ErrExists, coord.ErrNoNode, coord.ErrVersion) {
		// Without its compare-and-set, a commit still collides in the log, so only this shows the loss.
		c.t.Errorf("%s met damage or a conflict in ZooKeeper, which no fault excuses: %v", o.verb, err)
	}
	c.outcomes.add(fmt.Sprintf("%s: %s", o.verb, o.outcome))
}

// says reports whether err has the words of any of the causes, which is all that is left of them after Thrift.
func says(err error, causes ...error) bool {
	return err != nil && slices.ContainsFunc(causes, func(cause error) bool { return strings.Contains(err.Error(), cause.Error()) })
}

func isDamage(err error) bool { return says(err, blobstore.ErrCorrupt) }

// isRefusal also knows the refusals of a finish, for which Storm declares no exception.
func isRefusal(err error) bool {
	return errors.As(err, new(*wire.KeyNotFoundException)) || errors.As(err, new(*wire.KeyAlreadyExistsException)) ||
		says(err, blobstore.ErrNotFound, blobstore.ErrExists)
}

func outcomeOf(err error, otherwise outcome) outcome {
	switch {
	case err == nil:
		return succeeded
	case isRefusal(err):
		return refused
	}
	return otherwise
}

// timed makes a call, and completes o with its times and outcome.
func (c *client) timed(o op, onError outcome, call func() error) (op, error) {
	o.client, o.call = c.id, c.now()
	err := call()
	o.ret, o.outcome = c.now(), outcomeOf(err, onError)
	return o, err
}

func (c *client) write(k *key, o op, call func() error) (op, error) {
	o, err := c.timed(o, uncertain, call)
	k.record(o)
	return o, err
}

func (c *client) upload(k *key, v verb) (op, error) {
	data, version := c.newContent(k, 150)
	return c.uploadContent(k, v, data, version)
}

// uploadContent counts only the finish as the write: before it, nothing may be visible.
func (c *client) uploadContent(k *key, v verb, data []byte, version int64) (op, error) {
	o := op{verb: v, blob: blob{version: version}}
	if v == create {
		o.meta = c.newMeta()
	}
	var session string
	o, err := c.timed(o, failed, func() (err error) {
		if v == create {
			session, err = c.BeginCreateBlob(c.ctx, k.name, o.toWire())
		} else {
			session, err = c.BeginUpdateBlob(c.ctx, k.name)
		}
		return errors.Join(err, c.send(c.UploadBlobChunk, session, data))
	})
	if err != nil {
		k.record(o)
		return o, err
	}
	return c.write(k, o, func() error { return c.FinishBlobUpload(c.ctx, session) })
}

// send does nothing without a session.
func (c *client) send(call func(context.Context, string, []byte) error, session string, data []byte) error {
	for chunk := range slices.Chunk(data, drive.Chunk) {
		if session == "" {
			break
		} else if err := call(c.ctx, session, chunk); err != nil {
			return err
		}
	}
	return nil
}

// abandon leaves an upload to expire, or cancels it.
func (c *client) abandon(k *key) (op, error) {
	data, _ := c.newContent(k, 15)
	cancel := c.rand.IntN(2) == 0
	return c.timed(op{verb: "abandon an upload"}, failed, func() error {
		session, err := c.BeginUpdateBlob(c.ctx, k.name)
		if err = errors.Join(err, c.send(c.UploadBlobChunk, session, data)); err != nil || !cancel {
			return err
		}
		return c.CancelBlobUpload(c.ctx, session)
	})
}

// uploadJar gives the leader something to sweep from the inbox.
func (c *client) uploadJar() (op, error) {
	return c.timed(op{verb: "upload a jar"}, uncertain, func() error {
		_, err := c.putJar(c.nextRecipe(150).bytes())
		return err
	})
}

func (c *client) putJar(data []byte) (location string, err error) {
	location, err = c.BeginFileUpload(c.ctx)
	if err = errors.Join(err, c.send(c.UploadChunk, location, data)); err != nil {
		return "", err
	}
	return location, c.FinishFileUpload(c.ctx, location)
}

// download counts only its beginning as the read. What follows has to be that version's bytes, or an error.
func (c *client) download(k *key) (op, error) {
	var begun *wire.BeginDownloadResult_
	o, err := c.timed(op{verb: download}, failed, func() (err error) {
		begun, err = c.BeginBlobDownload(c.ctx, k.name)
		return err
	})
	if err != nil {
		k.record(o)
		return o, err
	}
	o.version = begun.Version
	k.record(o)

	sum, size := sha256.New(), int64(0)
	for more := true; more; {
		var chunk []byte
		chunk, err = c.DownloadBlobChunk(c.ctx, begun.Session)
		sum.Write(chunk)
		size, more = size+int64(len(chunk)), err == nil && len(chunk) > 0
	}
	o.ret, o.outcome = c.now(), outcomeOf(err, failed)
	k.mu.Lock()
	defer k.mu.Unlock()
	if isDamage(err) {
		k.damaged[o] = err
	}
	// Storm's clients stop at the announced size, and would not see an error after it.
	whole := err == nil || size >= begun.GetDataSize()
	if whole && (size != begun.GetDataSize() || [sha256.Size]byte(sum.Sum(nil)) != k.contents[o.version]) {
		c.t.Errorf("%s: the %d bytes downloaded are not those of version %d", k.name, size, o.version)
	}
	return o, err
}

func (c *client) getMeta(k *key) (op, error) {
	var got *wire.ReadableBlobMeta
	o, err := c.timed(op{verb: getMeta}, failed, func() (err error) {
		got, err = c.GetBlobMeta(c.ctx, k.name)
		return err
	})
	if err == nil {
		o.version, o.replication = got.Version, got.Settable.GetReplicationFactor()
		if len(got.Settable.Acl) > 0 {
			o.owner = got.Settable.Acl[0].GetName()
		}
		drive.Equal(c.t, k.name+"'s metadata", got.Settable, o.toWire())
	}
	k.record(o)
	return o, err
}

func (c *client) list() (keys []string, err error) {
	for session := ""; ; {
		page, err := c.ListBlobs(c.ctx, session)
		if err != nil || len(page.Keys) == 0 {
			return keys, err
		}
		keys, session = append(keys, page.Keys...), page.Session
	}
}

// restoreDeclined matches the errors of a restore that has changed nothing.
var restoreDeclined = regexp.MustCompile(`has just been changed|has been collected|has no revision|no such blob`)

// maintain runs a second collector, or restores content that the collector is about to take.
func (c *client) maintain() {
	n, k := c.nodes[c.rand.IntN(nimbos)], c.hotKey(c.rand)
	command := func(args ...string) func() error {
		return func() error {
			_, err := c.run(n, args...)
			return err
		}
	}
	if c.rand.IntN(4) == 0 {
		c.count(c.timed(op{verb: "gc"}, failed, command("blobstore", "gc")))
		return
	}
	var history []blobstore.Record
	out, err := c.run(n, "blobstore", "history", k.name, "--json")
	if err != nil || json.Unmarshal(out, &history) != nil || len(history) < 2 {
		return
	}
	old := history[c.rand.IntN(len(history)-1)]
	if old.Deleted {
		return
	}
	o := op{verb: restore, blob: blob{old.Version, meta{*old.ACL[0].Name, old.Replication}}}
	o, err = c.timed(o, uncertain, command("blobstore", "restore", k.name, "--revision", old.Revision.String()))
	if err != nil && restoreDeclined.MatchString(err.Error()) {
		o.outcome = failed
	}
	k.record(o)
	c.count(o, err)
}

// newContent returns bytes with a version that is new to the key, though other keys may have had them.
func (c *client) newContent(k *key, large int) (data []byte, version int64) {
	for {
		data = c.nextRecipe(large).bytes()
		if version, isNew := k.admit(data); isNew {
			return data, version
		}
	}
}

// admit notes content that is about to be uploaded, unless the key has had its version.
func (k *key) admit(data []byte) (version int64, isNew bool) {
	version = int64(crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
	sum := sha256.Sum256(data)
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, taken := k.contents[version]; taken || version == 0 {
		return version, false
	}
	k.contents[version] = sum
	return version, true
}

// newMeta mostly asks for fewer copies than there are Nimbos, so that downloads need the bucket.
func (c *client) newMeta() meta {
	c.owners++
	return meta{owner: fmt.Sprintf("user-%d-%d", c.id, c.owners), replication: 1 + c.rand.Int32N(nimbos)}
}

// toWire returns an ACL that Nimbo stores as it is.
func (m meta) toWire() *wire.SettableBlobMeta {
	return &wire.SettableBlobMeta{ReplicationFactor: &m.replication, Acl: []*wire.AccessControl{
		{Type: wire.AccessControlType_USER, Name: &m.owner, Access: int32(blobstore.Read)},
		{Type: wire.AccessControlType_OTHER, Access: int32(blobstore.All)},
	}}
}
