package testbed

import (
	"bytes"
	"net"
	"sync"
	"testing"
	"time"
)

// A Proxy forwards TCP connections from a loopback port to one server, and breaks them on demand. Faults apply to open
// connections as well as new ones, and last until Heal.
type Proxy struct {
	t      testing.TB
	addr   string
	target string
	wg     sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener // nil while cut
	ended    bool         // the test is over
	links    map[*link]bool
	drop     [2]bool // by direction
	delay    time.Duration
	trigger  []byte // a request with these bytes starts the dropping of replies
}

type direction int

const (
	requests direction = iota
	replies
)

// A link is a client's connection and ours to the server on its behalf.
type link struct {
	client, server net.Conn
	lost           [2]bool // by direction; what follows a gap must never be forwarded
}

func (l *link) close() {
	l.client.Close()
	l.server.Close()
}

// NewProxy starts a proxy to the host:port target.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	return NewProxyAt(t, address(FreePort(t)), target)
}

// NewProxyAt is NewProxy on a loopback host:port of the caller's choice.
func NewProxyAt(t testing.TB, addr, target string) *Proxy {
	t.Helper()
	p := &Proxy{t: t, addr: addr, target: target, links: map[*link]bool{}}
	p.Heal()
	t.Cleanup(func() {
		p.change(func() { p.ended = true })
		p.Cut()
		p.wg.Wait()
	})
	return p
}

// Addr returns the host:port that clients connect to.
func (p *Proxy) Addr() string { return p.addr }

// Cut closes every connection and refuses new ones.
func (p *Proxy) Cut() {
	p.change(func() {
		if p.listener != nil {
			p.listener.Close()
			p.listener = nil
		}
		for l := range p.links {
			p.remove(l)
		}
	})
}

// Blackhole accepts connections but forwards nothing, not even that one side has closed.
func (p *Proxy) Blackhole() { p.change(func() { p.drop = [2]bool{requests: true, replies: true} }) }

// DropReplies lets requests reach the server and discards what it sends back.
func (p *Proxy) DropReplies() { p.change(func() { p.drop = [2]bool{replies: true} }) }

// DropRepliesAfter is DropReplies from the first request that contains text, so that this request's own reply is lost.
// The request has to be small enough to arrive in one piece.
func (p *Proxy) DropRepliesAfter(text string) { p.change(func() { p.trigger = []byte(text) }) }

// Delay holds each read for d before forwarding it, in both directions.
func (p *Proxy) Delay(d time.Duration) { p.change(func() { p.delay = d }) }

// Heal ends every fault and closes the connections that lost bytes.
func (p *Proxy) Heal() {
	p.change(func() {
		p.drop, p.delay = [2]bool{}, 0
		p.trigger = nil
		for l := range p.links {
			if l.lost[requests] || l.lost[replies] {
				p.remove(l)
			}
		}
		if p.listener == nil && !p.ended {
			p.listen()
		}
	})
}

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

// remove and listen need p.mu.
func (p *Proxy) remove(l *link) {
	l.close()
	delete(p.links, l)
}

func (p *Proxy) listen() {
	var listener net.Listener
	var err error
	// A child that is being forked holds a copy of the closed listener until it execs.
	poll(5*time.Second, func() bool {
		listener, err = net.Listen("tcp", p.addr)
		return err == nil
	})
	check(p.t, err)
	p.listener = listener
	p.wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.serve(listener, client) })
		}
	})
}

func (p *Proxy) serve(listener net.Listener, client net.Conn) {
	server, err := net.DialTimeout("tcp", p.target, 5*time.Second)
	if err != nil {
		client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.change(func() {
		if p.listener != listener { // cut since we accepted
			l.close()
			return
		}
		p.links[l] = true
		p.wg.Go(func() { p.forward(l, requests, client, server) })
		p.wg.Go(func() { p.forward(l, replies, server, client) })
	})
}

// forward copies one direction. When either side closes, so does the link, unless the news of it is dropped too.
func (p *Proxy) forward(l *link, dir direction, from, to net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		var lost bool
		var delay time.Duration
		p.change(func() {
			if dir == requests && p.trigger != nil && bytes.Contains(buf[:n], p.trigger) {
				p.drop[replies] = true
			}
			l.lost[dir] = l.lost[dir] || p.drop[dir]
			lost = l.lost[dir]
			delay = p.delay
		})
		if lost {
			if err != nil {
				return
			}
			continue
		}
		if n > 0 {
			time.Sleep(delay)
			_, err = to.Write(buf[:n])
		}
		if err != nil {
			p.change(func() { p.remove(l) })
			return
		}
	}
}
