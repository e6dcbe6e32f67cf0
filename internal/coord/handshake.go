package coord

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// handshake is a connection whose reads have a fixed deadline until the session is open and authenticated.
type handshake struct {
	net.Conn
	secure   bool
	deadline time.Time
	done     atomic.Bool
	err      error // why it did not get that far; only the library's connecting goroutine uses it
}

func (h *handshake) SetReadDeadline(t time.Time) error {
	if !h.done.Load() {
		t = h.deadline
	}
	return h.Conn.SetReadDeadline(t)
}

// finish sends the credentials, if any, on a connection that has just got its session. If they are not accepted it
// closes the connection. The library's own AddAuth does not come before every request.
func (h *handshake) finish(digest string) bool {
	if digest != "" {
		if h.err = h.authenticate(digest); h.err != nil {
			_ = h.Close()
			return false
		}
	}
	h.done.Store(true)
	return true
}

func (h *handshake) authenticate(digest string) error {
	const (
		authXid = 1<<32 - 4
		opAuth  = 100
		scheme  = "digest"
	)
	be := binary.BigEndian
	packet := be.AppendUint32(be.AppendUint32(make([]byte, 4), authXid), opAuth)
	packet = be.AppendUint32(packet, 0) // a type, which is not used
	for _, field := range []string{scheme, digest} {
		packet = append(be.AppendUint32(packet, uint32(len(field))), field...)
	}
	be.PutUint32(packet, uint32(len(packet)-4))

	var reply [20]byte // length, xid, zxid and error
	err := h.SetDeadline(time.Now().Add(handshakeTimeout))
	if err == nil {
		_, err = h.Write(packet)
	}
	if err == nil {
		_, err = io.ReadFull(h, reply[:])
	}
	switch {
	case err != nil:
		return fmt.Errorf("authenticate: %w", err)
	case be.Uint32(reply[:]) != 16 || be.Uint32(reply[4:]) != authXid || be.Uint32(reply[16:]) != 0:
		return errors.New("the server refused digest authentication (storm.zookeeper.auth.scheme)")
	}
	return h.SetDeadline(time.Time{})
}

// failure says why the connection ended without a session.
func (h *handshake) failure() error {
	if h.err != nil {
		return h.err
	}
	if h.secure {
		return errors.New("the server did not open a session; it may not trust storm.zookeeper.ssl.keystore.path")
	}
	return errors.New("the server did not open a session; if its port speaks TLS, set storm.zookeeper.ssl.enable")
}
