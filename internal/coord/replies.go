package coord

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"

	"github.com/nimbo-project/nimbo/internal/limits"
)

const (
	// minReply is the header that every reply has.
	minReply = 16
	// maxGreeting bounds the first reply, which has a session's id and password.
	maxGreeting = 1 << 10
)

// maxReply is far above a node's 1 MB, because a list of children comes in one reply however long it is.
func maxReply() int64 { return max(limits.Memory()/8, 4<<20) }

// boundedReplies is a connection that checks the length of each reply, which the library allocates unseen.
type boundedReplies struct {
	net.Conn
	reader  *bufio.Reader
	refused func(error)
	greeted bool
	left    int64 // of the current reply
}

func boundReplies(conn net.Conn, refused func(error)) *boundedReplies {
	return &boundedReplies{Conn: conn, reader: bufio.NewReader(conn), refused: refused}
}

func (b *boundedReplies) Read(p []byte) (int, error) {
	if b.left == 0 {
		header, err := b.reader.Peek(4)
		if err != nil {
			return 0, err
		}
		size := int64(binary.BigEndian.Uint32(header))
		if err := b.check(size); err != nil {
			b.refused(err)
			return 0, err
		}
		b.greeted = true
		b.left = int64(len(header)) + size
	}
	n, err := b.reader.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	return n, err
}

func (b *boundedReplies) check(size int64) error {
	switch {
	case size < minReply, !b.greeted && size > maxGreeting:
		return fmt.Errorf("%s does not answer like ZooKeeper", b.RemoteAddr())
	case size > maxReply():
		return fmt.Errorf("a reply has %d bytes, and the limit is %d, an eighth of Nimbo's memory (GOMEMLIMIT)", size, maxReply())
	}
	return nil
}
