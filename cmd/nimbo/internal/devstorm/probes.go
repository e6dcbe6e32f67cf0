package devstorm

import (
	"bytes"
	"io"
	"net"
	"time"
)

// probeTimeout is short because a ZooKeeper that is starting leaves some connections unanswered for good.
const probeTimeout = 300 * time.Millisecond

func accepts(port int) bool {
	conn, err := net.DialTimeout("tcp", address(port), probeTimeout)
	return err == nil && conn.Close() == nil
}

// zooKeeperServes asks for ZooKeeper's status, since it opens its port before it can take a session.
func zooKeeperServes(port int) bool {
	conn, err := net.DialTimeout("tcp", address(port), probeTimeout)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return false
	}
	status, _ := io.ReadAll(conn)
	return bytes.Contains(status, []byte("Mode: standalone"))
}
