package scale

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// misbehaviours each go on until their context ends. Being refused or dropped is what they expect, so they ignore errors.
var misbehaviours = []func(nuisance){
	nuisance.neverRead, nuisance.hoardSessions, nuisance.hoardConnections, nuisance.neverFinishFrames,
	nuisance.claimEntries, nuisance.submitMonsters, nuisance.abandonUploads,
}

type nuisance struct {
	ctx     context.Context
	address string
	divisor int
}

// repeat has count clients each do a job, keep its connections open for the pause, close them and start again.
func (n nuisance) repeat(count int, pause time.Duration, job func(ctx context.Context)) {
	var clients sync.WaitGroup
	for range max(count/n.divisor, 1) {
		clients.Go(func() {
			for n.ctx.Err() == nil {
				ctx, hangUp := context.WithCancel(n.ctx)
				job(ctx)
				loop.Sleep(ctx, pause)
				hangUp()
			}
		})
	}
	clients.Wait()
}

// send opens a connection that lasts until ctx ends, and writes to it.
func (n nuisance) send(ctx context.Context, data ...[]byte) io.Reader {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.address)
	if err != nil {
		return strings.NewReader("")
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	buffers := net.Buffers(data)
	_, _ = buffers.WriteTo(conn)
	return conn
}

// call does a job on a connection of its own, and hangs up.
func (n nuisance) call(ctx context.Context, job func(*wire.NimbusClient)) {
	if conn, err := rpc.Dial(ctx, n.address, rpc.Options{}); err == nil {
		defer conn.Close()
		job(wire.NewNimbusClient(conn))
	}
}

func sized(text string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(text)))) + text
}

func frame(method, arguments string) []byte {
	return []byte(sized("\x80\x01\x00\x01" + sized(method) + "\x00\x00\x00\x01" + arguments + "\x00"))
}

// neverRead is 200 clients that ask for more chunks than their sockets hold.
func (n nuisance) neverRead() {
	n.repeat(200, 40*time.Second, func(ctx context.Context) {
		n.call(ctx, func(c *wire.NimbusClient) {
			if begun, err := c.BeginBlobDownload(ctx, "large"); err == nil {
				n.send(ctx, bytes.Repeat(frame("downloadBlobChunk", "\x0b\x00\x01"+sized(begun.Session)), 16))
			}
		})
	})
}

// hoardSessions begins 16,384 downloads and 2,048 uploads, and hangs up.
func (n nuisance) hoardSessions() {
	n.repeat(1, 20*time.Second, func(ctx context.Context) {
		n.call(ctx, func(c *wire.NimbusClient) {
			for i := 0; i < 16384/n.divisor && ctx.Err() == nil; i++ {
				_, _ = c.BeginBlobDownload(ctx, "large")
				if i%8 == 0 {
					_, _ = c.BeginCreateBlob(ctx, fmt.Sprint("never-", i), &wire.SettableBlobMeta{})
				}
			}
		})
	})
}

// hoardConnections opens 16,500 and sends nothing.
func (n nuisance) hoardConnections() {
	n.repeat(1, time.Hour, func(ctx context.Context) {
		for range 16500 / n.divisor {
			n.send(ctx)
		}
	})
}

// neverFinishFrames is 20 clients that stop halfway through a frame of 16 MB, and 200 through one of 100 kB.
func (n nuisance) neverFinishFrames() {
	var both sync.WaitGroup
	for count, size := range map[int]int{20: 16_000_000, 200: 100_000} {
		half := frame("uploadBlobChunk", strings.Repeat("\x00", size))[:size/2]
		both.Go(func() { n.repeat(count, 40*time.Second, func(ctx context.Context) { n.send(ctx, half) }) })
	}
	both.Wait()
}

// claimEntries is four clients that each send a frame of 16 MB whose map claims three million entries, every 5 s.
func (n nuisance) claimEntries() {
	request := frame("submitTopology", "\x0c\x00\x04\x0d\x00\x01\x0b\x0c\x00\x2d\xc6\xc0"+strings.Repeat("\x00", 16_000_000))
	n.repeat(4, 5*time.Second, func(ctx context.Context) { _, _ = n.send(ctx, request).Read(make([]byte, 1)) })
}

// submitMonsters submits a conf of 550,000 tiny objects and a parallelism hint of 990,000, every 2 s.
func (n nuisance) submitMonsters() {
	objects := `{"list":[` + strings.Repeat(`{"":0},`, 550_000) + `0]}`
	wide := drive.WordCount()
	wide.Spouts["words"].Common.ParallelismHint = new(int32(990_000))
	n.repeat(1, 2*time.Second, func(ctx context.Context) {
		n.call(ctx, func(c *wire.NimbusClient) {
			_ = c.KillTopologyWithOpts(ctx, "wide", &wire.KillOptions{WaitSecs: new(int32(0))})
			jar, _ := c.BeginFileUpload(ctx)
			_ = c.FinishFileUpload(ctx, jar)
			_ = c.SubmitTopology(ctx, "objects", jar, objects, drive.WordCount())
			_ = c.SubmitTopology(ctx, "wide", jar, "{}", wide)
		})
	})
}

// abandonUploads sends 52 MiB and hangs up, every 10 s.
func (n nuisance) abandonUploads() {
	chunk := drive.Noise(mib)
	n.repeat(1, 10*time.Second, func(ctx context.Context) {
		n.call(ctx, func(c *wire.NimbusClient) {
			jar, _ := c.BeginFileUpload(ctx)
			for range 52 {
				_ = c.UploadChunk(ctx, jar, chunk)
			}
		})
	})
}
