package coord

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestReplyIsBoundedBeforeItsLengthIsPassedOn(t *testing.T) {
	t.Parallel()
	header := func(size int64) []byte { return binary.BigEndian.AppendUint32(nil, uint32(size)) }
	reply := func(size int) []byte { return append(header(int64(size)), make([]byte, size)...) }
	for name, c := range map[string]struct {
		good, bad []byte
		says      string
	}{
		"a web server":     {bad: []byte("HTTP/1.1 400 Bad Request\r\n"), says: "does not answer like ZooKeeper"},
		"a short reply":    {good: reply(37), bad: reply(3), says: "does not answer like ZooKeeper"},
		"an endless reply": {good: slices.Concat(reply(37), reply(5000), reply(16)), bad: header(maxReply() + 1), says: "GOMEMLIMIT"},
	} {
		client, server := net.Pipe()
		go func() { _, _ = server.Write(slices.Concat(c.good, c.bad)) }()
		var refusal error
		got, err := io.ReadAll(iotest.HalfReader(boundReplies(client, func(err error) { refusal = err })))
		if !slices.Equal(got, c.good) || refusal == nil || !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%s: passed on %d bytes of %d, and then %v", name, len(got), len(c.good), err)
		}
		_ = client.Close()
	}
}

// counting counts the writes.
type counting struct {
	Client
	writes int
}

func (c *counting) Multi(ctx context.Context, ops ...Op) error {
	c.writes++
	return c.Client.Multi(ctx, ops...)
}

func TestChildrenOverOneMegabyteAreDeletedInAFewRequests(t *testing.T) {
	t.Parallel()
	c := newTree(t, Connect(configFor(testbed.Root(t), testbed.ZooKeeper(t).Addrs()...)))
	ops := []Op{Create("/top", nil), Create("/top/leaf", nil), Create("/top/dir", nil)}
	for i := range 1200 {
		ops = append(ops, Create(fmt.Sprintf("/top/dir/%01000d", i), nil))
	}
	want(t, Batches(t.Context(), c, ops), nil)
	want(t, DeleteTree(t.Context(), c, "/top", Check("/top", 7)), ErrVersion)
	counted := &counting{Client: c}
	want(t, DeleteTree(t.Context(), counted, "/top"), nil)
	c.lists("/")
	if counted.writes > 10 {
		t.Errorf("it took %d writes", counted.writes)
	}
}

func TestNowGoesByTheClockOfModified(t *testing.T) {
	t.Parallel()
	c := newTree(t, Connect(configFor(testbed.Root(t), testbed.ZooKeeper(t).Addrs()...)))
	c.do(Create("/clock", nil), Create("/a", nil))
	written := c.holds("/a", "", 0).Modified
	testbed.Eventually(t, soon, "the clock to move on", func() bool { return must(Now(t.Context(), c, "/clock")).After(written) })
	if age := must(Now(t.Context(), c, "/clock")).Sub(written); age > time.Hour {
		t.Errorf("the node is %v old", age)
	}
}
