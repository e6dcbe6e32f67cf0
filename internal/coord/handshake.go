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
	login    *saslLogin // nil without SASL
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
	if h.err = h.authenticate(digest); h.err != nil {
		_ = h.Close()
		return false
	}
	h.done.Store(true)
	return true
}

func (h *handshake) authenticate(digest string) error {
	if err := h.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	if h.login != nil {
		if err := h.login.run(h); err != nil {
			return err
		}
	}
	if digest != "" {
		const authXid, opAuth = -4, 100
		request := make([]byte, 4) // a type, which is not used
		_, err := roundTrip(h, authXid, opAuth, appendField(appendField(request, "digest"), digest))
		if errors.Is(err, errRefused) {
			return errors.New("the server refused digest authentication (storm.zookeeper.auth.scheme)")
		} else if err != nil {
			return fmt.Errorf("authenticate: %w", err)
		}
	}
	return h.SetDeadline(time.Time{})
}

// roundTrip sends one request past the library, and returns the body of its reply.
func roundTrip(conn io.ReadWriter, xid, opcode int32, body []byte) ([]byte, error) {
	be := binary.BigEndian
	header := be.AppendUint32(be.AppendUint32(nil, uint32(xid)), uint32(opcode))
	if _, err := conn.Write(appendField(nil, string(header)+string(body))); err != nil {
		return nil, err
	}
	var reply struct {
		Size, Xid int32
		Zxid      int64
		Code      int32
	}
	if err := binary.Read(conn, be, &reply); err != nil {
		return nil, err
	}
	if reply.Xid != xid || reply.Code != 0 {
		return nil, errRefused
	}
	body = make([]byte, reply.Size-minReply) // which boundedReplies has checked
	_, err := io.ReadFull(conn, body)
	return body, err
}

func appendField(to []byte, field string) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(field))), field...)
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
