package ha

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

var stopSignals = map[string]syscall.Signal{"SIGKILL": syscall.SIGKILL, "SIGTERM": syscall.SIGTERM}

// signal does not wait for the process to end.
func (n *node) signal(signal syscall.Signal) { drive.Must(n.t, syscall.Kill(n.Pid(), signal)) }

func onEachSignal(t *testing.T, test func(*testing.T, *bed, syscall.Signal)) {
	t.Parallel()
	for name, signal := range stopSignals {
		t.Run(name, func(t *testing.T) { test(t, newBed(t), signal) })
	}
}

func TestFollowerTakesOver(t *testing.T) {
	onEachSignal(t, func(t *testing.T, bed *bed, signal syscall.Signal) {
		a, b, c := bed.leader(), bed.follower(), bed.follower()
		a.Submit("running", "{}")
		jar, blobs := a.PutJar([]byte("uploaded to the old leader")), a.contents()
		drive.Throws[undeclared](t, b.KillTopology(t.Context(), "running"), "not the leader", a.Addr)
		unchanged := bed.Unchanged()

		a.signal(signal)
		a.Wait()
		a.Wipe()
		b.awaitLead()
		bed.await("the other follower to hear of it", func() bool { return leaderOf(t, c) == b.Addr })
		unchanged()
		drive.Equal(t, "blobs", b.contents(), blobs)
		id := b.SubmitJar("late", jar, "{}")
		drive.SameBytes(t, "jar", c.Get(drive.JarKey(id)), []byte("uploaded to the old leader"))
		b.Client.Kill("running")

		a.start()
		bed.awaitJoined(a)
		drive.Equal(t, "the leader after the old one is back", leaderOf(t, a), b.Addr)
	})
}

const removal = "removed a dead Nimbus from the election"

func (n *node) awaitLog(phrase string) {
	n.t.Helper()
	testbed.Eventually(n.t, drive.Patience, n.Addr+" to log "+phrase, func() bool { return strings.Contains(n.Log(), phrase) })
}

// candidacy returns the node in which a Nimbo answers challenges. Its version counts those and the answers.
func (b *bed) candidacy(n *node) (found coord.Node) {
	for _, znode := range b.Znodes("/nimbo/candidates") {
		if strings.Contains(string(znode.Data), strconv.Quote(n.Addr)) {
			found = znode
		}
	}
	return found
}

func TestKilledLeaderIsRemovedBeforeItsSessionEnds(t *testing.T) {
	t.Parallel()
	for name, transport := range map[string]func(*testing.T) map[string]any{
		"plain": func(*testing.T) map[string]any { return nil },
		"SASL":  func(t *testing.T) map[string]any { return drive.Digest(t, "nimbus") },
		"TLS only": func(t *testing.T) map[string]any {
			settings, _ := drive.ServeTLS(t, testbed.NewCA(t))
			return testbed.With(settings, map[string]any{"nimbus.thrift.tls.server.only": true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			bed := newBed(t)
			a, b := bed.prepare(transport(t), longSession), bed.prepare(transport(t), longSession)
			a.Launch()
			a.awaitLog("msg=leading")
			b.Launch()
			bed.awaitJoined(b)
			time.Sleep(11 * time.Second) // longer than a port waits for a login
			drive.Equal(t, "the leader has complained of a client", strings.Contains(a.Log(), "peer="), false)

			a.crash()
			b.awaitLog(removal)
			b.awaitLog("msg=leading")
		})
	}
}

func TestLeaderAnswersAFollowerThatIsResetAndRefused(t *testing.T) {
	bed := newBed(t)
	// Its name leads to a proxy, and the test goes around that.
	a := bed.prepare(map[string]any{"storm.local.hostname": "127.0.0.2", "nimbo.bind.address": "127.0.0.1"})
	_, port, _ := net.SplitHostPort(a.Addr)
	direct := net.JoinHostPort("127.0.0.1", port)
	a.Launch()
	a.awaitLog("msg=leading")
	proxy := testbed.NewProxyAt(t, a.Addr, direct)
	b := bed.follower()
	drive.DialLeader(t, direct).Submit("words", "{}")
	unchanged := bed.Unchanged()

	for range 2 {
		answered := bed.candidacy(a).Version + 2
		bed.await("a challenge and its answer", func() bool {
			proxy.Heal()
			time.Sleep(1500 * time.Millisecond) // the follower dials at least once a second
			proxy.Cut()
			time.Sleep(500 * time.Millisecond)
			return bed.candidacy(a).Version >= answered || strings.Contains(b.Log(), removal)
		})
		b.Terminate()
		b.start()
		bed.awaitJoined(b)
	}
	drive.Equal(t, "the follower has removed it", strings.Contains(b.Log(), removal), false)
	unchanged()
}

func TestGracefulStopHandsOverWhileItDrainsCalls(t *testing.T) {
	bed := newBed(t)
	proxy, viaProxy := bed.s3Proxy()
	a, b := bed.leader(viaProxy), bed.follower()
	upload := bed.hold(proxy, putsObject)
	put := inBackground(func() error { return a.TryPut("in flight", []byte("drained")) })
	upload.await()

	a.signal(syscall.SIGTERM)
	b.awaitLead()
	drive.Equal(t, "the old leader is still draining", a.Running(), true)
	upload.release()
	drive.Must(t, put())
	drive.Equal(t, "exit status", a.Wait(), 0)
	drive.SameBytes(t, "content", b.Get("in flight"), []byte("drained"))
}

func TestZooKeeperRestartNeedsNoRestart(t *testing.T) {
	bed := newPrivateBed(t)
	a, b := bed.leader(), bed.follower()
	a.Submit("words", "{}")
	blobs := a.contents()
	bed.whileStopped(func() {
		drive.Throws[undeclared](t, a.KillTopology(t.Context(), "words"), "unavailable")
	})

	var leader *node
	bed.await("a leader", func() bool {
		i := slices.IndexFunc([]*node{a, b}, (*node).Leads)
		if i >= 0 {
			leader = []*node{a, b}[i]
		}
		return i >= 0
	})
	for _, n := range []*node{a, b} {
		bed.awaitJoined(n)
		drive.Equal(t, "blobs", n.contents(), blobs)
	}
	a.awaitWrites("on a")
	b.awaitWrites("on b")
	drive.Equal(t, "status", leader.Status("words"), "ACTIVE")
	leader.Submit("after", twoCopies)
}

// The frozen leader keeps the session that it writes in, so nothing but the fence is sure to stop it.
func TestFrozenLeaderWritesNothingWhenResumed(t *testing.T) {
	bed := newBed(t)
	proxy, viaProxy := bed.s3Proxy()
	a, b := bed.leader(viaProxy, longSession), bed.follower()
	var killers []*drive.Client
	for i := range 8 {
		a.Submit(fmt.Sprint("victim", i), "{}")
		killers = append(killers, drive.DialLeader(t, a.Addr))
	}
	submitter, jar := drive.Dial(t, a.Addr), a.PutJar([]byte("jar"))
	upload := bed.hold(proxy, putsObject)
	calls := []func() error{inBackground(func() error {
		return submitter.SubmitTopology(t.Context(), "half", jar, "{}", drive.WordCount())
	})}
	upload.await()

	a.Freeze()
	upload.release()
	for i, killer := range killers { // these wait in its sockets
		calls = append(calls, inBackground(func() error { return killer.KillTopology(t.Context(), fmt.Sprint("victim", i)) }))
	}
	b.awaitLead()
	drive.Equal(t, "it was taken for dead", strings.Contains(b.Log(), removal), false)
	unchanged := bed.Unchanged("objects/", "/nimbo/leases/") // the submit's uploads, which never get a record
	a.Thaw()
	for _, wait := range calls {
		drive.Throws[undeclared](t, wait()) // as "not the leader", or as unconfirmed if the term ended before the reply
	}
	bed.awaitJoined(a)
	unchanged()
	drive.Equal(t, "leader", leaderOf(t, a), b.Addr)
}

// A resumed leader may hear of its loss before it writes. This one cannot: nothing tells it of a change to its node's
// version, which fails its fence as the node's expiry would.
func TestFenceStopsALeaderThatHasNotHeard(t *testing.T) {
	bed := newBed(t)
	a := bed.leader()
	a.Submit("words", "{}")
	jar, unchanged := a.PutJar([]byte("jar")), bed.Unchanged()
	for _, write := range []func() error{
		func() error { return a.KillTopology(t.Context(), "words") },
		func() error { return a.SubmitTopology(t.Context(), "other", jar, "{}", drive.WordCount()) },
	} {
		terms := strings.Count(a.Log(), "msg=leading")
		for path, latch := range bed.Znodes("/leader-lock") {
			drive.Must(t, bed.ZK.Multi(t.Context(), coord.Set(path, latch.Data, coord.AnyVersion)))
		}
		drive.Throws[undeclared](t, write(), "not the leader")
		unchanged()
		bed.await("a new term", func() bool { return strings.Count(a.Log(), "msg=leading") > terms })
		a.awaitLead()
	}
}

// interrupting is a buffer that calls interrupt after its first write.
type interrupting struct {
	data      []byte
	interrupt func()
}

func (w *interrupting) Write(p []byte) (int, error) {
	if w.data = append(w.data, p...); len(w.data) == len(p) {
		w.interrupt()
	}
	return len(p), nil
}

func dialClient(t *testing.T, seeds ...string) *client.Client {
	c, err := client.Dial(t.Context(), client.Config{Seeds: seeds})
	drive.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestClientResumesADownloadOnTheNewLeader(t *testing.T) {
	onEachSignal(t, func(t *testing.T, bed *bed, signal syscall.Signal) {
		a, b, large := bed.leader(), bed.follower(), drive.Noise(5*mib)
		a.Put("large", large)
		a.Submit("words", "{}")
		c := dialClient(t, a.Addr, b.Addr)

		got := &interrupting{interrupt: func() { a.signal(signal); a.Wait() }}
		_, err := c.Download(t.Context(), "large", got)
		drive.Must(t, err)
		drive.SameBytes(t, "content", got.data, large)
		drive.Must(t, c.Kill(t.Context(), "words", 0))
		b.AwaitStatus("words", "")
	})
}

func TestClientDoesNotResumeAnotherVersion(t *testing.T) {
	bed := newBed(t)
	a, b, large := bed.leader(), bed.follower(), drive.Noise(5*mib)
	a.Put("large", large)
	got := &interrupting{interrupt: func() {
		a.Terminate()
		b.Update("large", make([]byte, len(large)))
	}}
	if _, err := dialClient(t, a.Addr, b.Addr).Download(t.Context(), "large", got); !errors.Is(err, client.ErrChanged) {
		t.Errorf("got %v, want ErrChanged", err)
	}
	drive.SameBytes(t, "what was written", got.data, large[:len(got.data)])
}

func TestCommandsFollowTheNewLeader(t *testing.T) {
	onEachSignal(t, func(t *testing.T, bed *bed, signal syscall.Signal) {
		a, b, large := bed.leader(), bed.follower(), drive.Noise(5*mib)
		a.Put("large", large)
		a.Submit("words", "{}")
		seeds := fmt.Sprintf("--storm-option=nimbus.seeds=[%q,%q]", a.Addr, b.Addr)

		var stderr bytes.Buffer
		got := &interrupting{interrupt: func() { a.signal(signal); a.Wait() }}
		cat := a.Command("blobstore cat large", seeds)
		cat.Stderr = &stderr
		stdout, err := cat.StdoutPipe()
		drive.Must(t, err)
		drive.Must(t, cat.Start())
		_, err = io.Copy(got, stdout)
		if err := errors.Join(err, cat.Wait()); err != nil {
			t.Fatalf("%v: %s", err, &stderr)
		}
		drive.SameBytes(t, "content", got.data, large)
		a.Run("kill words -w 0", seeds)
		b.AwaitStatus("words", "")
	})
}

// BenchmarkFailover times from the signal until the follower takes a call that only a leader may, with default settings
// on three ZooKeeper servers. Run it with -benchtime 5x.
func BenchmarkFailover(b *testing.B) {
	ensemble := testbed.NewEnsemble(b, 3)
	for name, signal := range stopSignals {
		b.Run(name, func(b *testing.B) {
			bed := &bed{drive.NewClusterOn(b, ensemble, testbed.AnyS3(b)), b}
			leader, follower := bed.leader(), bed.follower()
			for i := range 10 {
				leader.Submit(fmt.Sprint("words", i), "{}")
			}
			var worst time.Duration
			for b.Loop() {
				b.StopTimer()
				time.Sleep(time.Second + rand.N(5*time.Second)) // the follower renews its connection, so meet that at any phase
				b.StartTimer()
				began := time.Now()
				leader.signal(signal)
				for !follower.Leads() && time.Since(began) < drive.Patience {
					time.Sleep(2 * time.Millisecond)
				}
				worst = max(worst, time.Since(began))
				b.StopTimer()
				follower.awaitLead()
				leader.Wait()
				leader.start()
				bed.awaitJoined(leader)
				leader, follower = follower, leader
				b.StartTimer()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "mean-s")
			b.ReportMetric(worst.Seconds(), "worst-s")
		})
	}
}
