package rpc

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/nimbo-project/nimbo/internal/sasl"
)

// Each message of Thrift's SASL negotiation is one of these bytes, a length and a payload.
const (
	saslStart byte = iota + 1
	saslOK
	saslBad
	saslError
	saslComplete
)

const (
	saslHeader = 5
	// maxSASLPayload has room for Active Directory's tickets, which list all of a user's groups.
	maxSASLPayload = 64 << 10
)

// ErrLogin marks the error of a Dial whose SASL login the server refused.
var ErrLogin = errors.New("the server refused the login")

// noTicket is an ErrLogin for which the client's credentials or the KDC are to blame, and not the server.
type noTicket struct{ error }

func (noTicket) Is(target error) bool { return target == ErrLogin }

// readSASL returns the next message. It takes memory only as the bytes arrive.
func (f *framer) readSASL() (status byte, payload []byte, err error) {
	start, err := f.in.Peek(saslHeader)
	if err != nil {
		return 0, nil, err
	}
	status, size := start[0], binary.BigEndian.Uint32(start[1:])
	switch {
	case status == 0:
		return 0, nil, plainClientError("SASL; check storm.thrift.transport on both sides")
	case status > saslComplete:
		return 0, nil, errors.New("the peer does not speak SASL; check the port and nimbus.thrift.client.use.tls")
	case size > maxSASLPayload:
		return 0, nil, fmt.Errorf("a SASL message of %d bytes exceeds the limit of %d bytes", size, maxSASLPayload)
	}
	_, _ = f.in.Discard(saslHeader) // cannot fail after Peek
	var received bytes.Buffer
	if _, err := io.CopyN(&received, f.in, int64(size)); err != nil {
		return 0, nil, cutOff(err)
	}
	return status, received.Bytes(), nil
}

func appendSASL(to []byte, status byte, payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(to, status), uint32(len(payload))), payload...)
}

func (f *framer) writeSASL(status byte, payload []byte) error {
	_, err := f.conn.Write(appendSASL(nil, status, payload))
	return err
}

func (c *serverConn) acceptSASL(ctx context.Context, server *sasl.Server) error {
	f := &c.frames
	// The log gets the cause. The client is not told whether the user exists.
	refuse := func(reason string, cause error) error {
		_ = f.writeSASL(saslBad, []byte(reason))
		return cause
	}
	status, mechanism, err := f.readSASL()
	if err != nil {
		return err
	}
	var from net.IP
	if peer, ok := f.conn.RemoteAddr().(*net.TCPAddr); ok {
		from = peer.IP
	}
	login := server.Begin(string(mechanism), from)
	if status != saslStart || login == nil {
		err := fmt.Errorf("this port needs the SASL mechanism %s; check storm.thrift.transport on both sides", server.Mechanism)
		return refuse(err.Error(), err)
	}
	for {
		status, response, err := f.readSASL()
		if err != nil {
			return cutOff(err)
		}
		if status != saslOK && status != saslComplete {
			return fmt.Errorf("the client gave up its login with status %d", status)
		}
		challenge, who, err := login(ctx, response)
		if err != nil {
			return refuse("authentication failed", err)
		}
		if who != nil {
			c.caller = Identity(*who)
			return f.writeSASL(saslComplete, challenge)
		}
		if err := f.writeSASL(saslOK, challenge); err != nil {
			return err
		}
	}
}

// login succeeds only when both sides are satisfied, so a server cannot skip its own proof.
func (c *Conn) login(ctx context.Context, host string) error {
	step, err := c.opts.SASL.Begin(ctx, host)
	if err != nil {
		return noTicket{err}
	}
	unsent := appendSASL(nil, saslStart, []byte(c.opts.SASL.Mechanism))
	response, done, err := step(nil)
	for err == nil {
		status := saslOK
		if done {
			status = saslComplete
		}
		if _, err = c.raw.Write(appendSASL(unsent, status, response)); err != nil {
			break
		}
		unsent = nil
		var challenge []byte
		status, challenge, err = c.frames.readSASL()
		switch _, plain := errors.AsType[plainClientError](err); {
		case plain:
			err = errors.New("the server speaks plain Thrift; check storm.thrift.transport on both sides")
		case err != nil:
		case status == saslBad || status == saslError:
			c.opts.SASL.Refused(host)
			return fmt.Errorf("%w: %.200q", ErrLogin, challenge)
		case !done:
			response, done, err = step(challenge)
		case status != saslComplete:
			err = errors.New("the server asks for more than the mechanism has")
		}
		if err == nil && status == saslComplete {
			if done {
				return nil
			}
			err = errors.New("the server did not prove that it knows the password")
		}
	}
	return fmt.Errorf("SASL login: %w", hungUp(err))
}
