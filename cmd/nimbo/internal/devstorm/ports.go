package devstorm

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
)

const (
	loopback = "127.0.0.1"
	// Slots is enough for a topology of four workers, and a new version beside it.
	Slots = 8
	// The ports are below the range from which Linux and macOS give ports to outgoing connections.
	firstPort = 20000
	portCount = 12000
)

// ports are the TCP ports of one cluster. A slot's port is unused until a worker starts, so each is claimed by holding
// the UDP port of the same number, which another nimbo dev then passes over.
type ports struct {
	zooKeeper, supervisor int
	slots                 []int
	claims                []net.PacketConn
}

// choose claims free ports. It keeps ZooKeeper's from the last start if it can, since topologies have it in their confs.
// Call release even after an error.
func (p *ports) choose(dir Dir) (err error) {
	text, _ := os.ReadFile(dir.portFile())
	p.zooKeeper, err = strconv.Atoi(string(text))
	if err != nil || p.claim(p.zooKeeper) != nil {
		if p.zooKeeper, err = p.claimAny(); err != nil {
			return err
		}
	}
	if p.supervisor, err = p.claimAny(); err != nil {
		return err
	}
	for range Slots {
		port, err := p.claimAny()
		if err != nil {
			return err
		}
		p.slots = append(p.slots, port)
	}
	return os.WriteFile(dir.portFile(), []byte(strconv.Itoa(p.zooKeeper)), 0o600)
}

func (p *ports) claimAny() (port int, err error) {
	for range 100 {
		port = firstPort + rand.IntN(portCount)
		if err = p.claim(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("found no free port: %w", err)
}

func (p *ports) claim(port int) error {
	claim, err := net.ListenPacket("udp", address(port))
	if err != nil {
		return err
	}
	p.claims = append(p.claims, claim)
	probe, err := net.Listen("tcp", address(port))
	if err != nil {
		return err
	}
	return probe.Close()
}

func (p *ports) release() {
	for _, claim := range p.claims {
		_ = claim.Close()
	}
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
