package coord

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// soon bounds waits that normally take milliseconds.
const soon = 30 * time.Second

// A tree is a Client whose shorthands fail the test on an error.
type tree struct {
	Client
	t *testing.T
}

func newTree(t *testing.T, c Client) tree {
	t.Cleanup(func() { _ = c.Close() })
	return tree{c, t}
}

func openFile(t *testing.T, file string) tree { return newTree(t, must(OpenEmbedded(file))) }

func configFor(root string, servers ...string) Config {
	return Config{
		Location:       Location{Servers: servers, Root: root},
		SessionTimeout: soon, Patience: soon, Log: slog.New(slog.DiscardHandler),
	}
}

func (c tree) do(ops ...Op) {
	c.t.Helper()
	want(c.t, c.Multi(c.t.Context(), ops...), nil)
}

func (c tree) holds(path, data string, version int32) Node {
	c.t.Helper()
	want(c.t, c.Sync(c.t.Context()), nil)
	node, err := c.Get(c.t.Context(), path)
	if err != nil || string(node.Data) != data || node.Version != version {
		c.t.Fatalf("%s holds %.40q at version %d (%v), want %.40q at %d", path, node.Data, node.Version, err, data, version)
	}
	return node
}

func (c tree) lists(path string, names ...string) {
	c.t.Helper()
	if got := c.sorted(path); !slices.Equal(got, names) {
		c.t.Fatalf("%s lists %q, want %q", path, got, names)
	}
}

func (c tree) sorted(path string) []string {
	return slices.Sorted(slices.Values(must(c.Children(c.t.Context(), path))))
}

func (c tree) exists(path string) bool {
	return !errors.Is(errorOf(c.Get(c.t.Context(), path)), ErrNoNode)
}
func (c tree) session() int64 { return must(c.Session(c.t.Context())) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func want(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got error %v, want %v", err, kind)
	}
}

func fires(t *testing.T, watch <-chan struct{}) {
	t.Helper()
	select {
	case <-watch:
	case <-time.After(soon):
		t.Fatal("the watch did not fire")
	}
}

// quiet needs no wait: an event reaches its client before the reply to the write that caused it.
func quiet(t *testing.T, watch <-chan struct{}) {
	t.Helper()
	select {
	case <-watch:
		t.Fatal("the watch fired")
	default:
	}
}

// contract runs a test on each implementation.
func contract(t *testing.T, test func(*testing.T, context.Context, tree)) {
	t.Run("embedded", func(t *testing.T) { test(t, t.Context(), openFile(t, filepath.Join(t.TempDir(), "state.db"))) })
	t.Run("zookeeper", func(t *testing.T) {
		test(t, t.Context(), newTree(t, Connect(configFor(testbed.Root(t)+"/deep/root", testbed.ZooKeeper(t).Addrs()...))))
	})
}

func TestOperations(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		c.do()
		want(t, c.Sync(ctx), nil)
		c.do(Create("/a", []byte("one")), Create("/a/ü b", nil)) // makes the root too
		c.lists("/", "a")
		c.lists("/a", "ü b")
		clear(c.holds("/a", "one", 0).Data)
		if c.holds("/a", "one", 0).Owner != 0 {
			t.Error("a persistent node has an owner")
		}
		c.do(Set("/a", []byte("two"), 0), Check("/a", 1), Set("/a", nil, AnyVersion), Check("/a", AnyVersion))
		c.holds("/a", "", 2)
		c.do(Delete("/a/ü b", 0), Delete("/a", AnyVersion), Create("/a", []byte("new")))
		c.holds("/a", "new", 0)
		c.lists("/a")
		want(t, errorOf(c.Get(ctx, "/none")), ErrNoNode)
		want(t, errorOf(c.Children(ctx, "/none")), ErrNoNode)
	})
}

func TestFailedMultiBlamesOneOperationAndChangesNothing(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		c.do(Create("/dir", nil), Create("/dir/leaf", nil), Create("/eph", nil).Ephemeral(), Create("/old", nil), Create("/set", nil))
		watch := must(c.Watch(ctx, "/set"))
		for _, bad := range []struct {
			op   Op
			kind error
		}{
			{Create("/dir", nil), ErrExists},
			{Create("/none/leaf", nil), ErrNoNode},
			{Create("/eph/leaf", nil), errEphemeralParent},
			{Set("/none", nil, AnyVersion), ErrNoNode},
			{Set("/dir", nil, 1), ErrVersion},
			{Set("/", nil, AnyVersion), ErrBadPath},
			{Delete("/none", AnyVersion), ErrNoNode},
			{Delete("/dir/leaf", 1), ErrVersion},
			{Delete("/dir", 0), ErrNotEmpty},
			{Delete("/", AnyVersion), ErrBadPath},
			{Check("/none", AnyVersion), ErrNoNode},
			{Check("/dir", 1), ErrVersion},
		} {
			first := Create("/new", nil)
			err := c.Multi(ctx, first, Set("/set", []byte("x"), 0), Delete("/old", 0), bad.op, Create("/after", nil))
			want(t, err, bad.kind)
			if blamed, ok := errors.AsType[*OpError](err); !ok || blamed.Index != 3 || !bad.op.Caused(err) || first.Caused(err) {
				t.Errorf("%+v: the error is %#v", bad.op, err)
			}
			c.lists("/", "dir", "eph", "old", "set")
			c.holds("/set", "", 0)
		}
		quiet(t, watch)
	})
}

func TestCompareAndSetLosesNoUpdate(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		c.do(Create("/n", nil))
		var writers sync.WaitGroup
		for range 16 {
			writers.Go(func() {
				for err := ErrVersion; errors.Is(err, ErrVersion); {
					_ = c.Sync(ctx)
					node := must(c.Get(ctx, "/n"))
					err = c.Multi(ctx, Set("/n", append(node.Data, 'x'), node.Version))
				}
			})
		}
		writers.Wait()
		c.holds("/n", strings.Repeat("x", 16), 16)
	})
}

func TestSequentialAndEphemeralNodes(t *testing.T) {
	contract(t, func(t *testing.T, _ context.Context, c tree) {
		c.do(Create("/q", nil), Create("/q/n-", []byte("first")).Sequential().Ephemeral())
		first := c.sorted("/q")[0]
		if owner := c.holds("/q/"+first, "first", 0).Owner; owner == 0 || owner != c.session() {
			t.Errorf("the owner is %d in session %d", owner, c.session())
		}
		c.do(Delete("/q/"+first, 0), Create("/q/n-", []byte("0")).Sequential(), Create("/q/n-", []byte("1")).Sequential())
		names := c.sorted("/q")
		if len(names) != 2 || names[0] <= first || len(first) != len("n-")+10 {
			t.Fatalf("%q follow %q", names, first)
		}
		c.holds("/q/"+names[1], "1", 0)
	})
}

func TestWatches(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		c.do(Create("/dir", nil))
		for _, step := range []struct {
			op             Op
			node, children bool
		}{
			{Create("/dir/a", nil), true, true},
			{Set("/dir/a", nil, 0), true, false},
			{Check("/dir/a", 1), false, false},
			{Set("/dir", nil, 0), false, false},
			{Create("/dir/a/below", nil), false, false},
			{Delete("/dir/a/below", 0), false, false},
			{Delete("/dir/a", 1), true, true},
			{Delete("/dir", 1), false, true},
		} {
			node, again, children := must(c.Watch(ctx, "/dir/a")), must(c.Watch(ctx, "/dir/a")), must(c.WatchChildren(ctx, "/dir"))
			c.do(step.op)
			check := map[bool]func(*testing.T, <-chan struct{}){true: fires, false: quiet}
			check[step.node](t, node)
			check[step.node](t, again)
			check[step.children](t, children)
		}
		want(t, errorOf(c.WatchChildren(ctx, "/dir")), ErrNoNode)
	})
}

func TestWatchThatCannotBeArmedIsForgotten(t *testing.T) {
	var ws watches
	want(t, errorOf(ws.add(watchKey{path: "/a"}, func() error { return ErrNoNode })), ErrNoNode)
	if len(ws.all) != 0 {
		t.Errorf("%d watches are left", len(ws.all))
	}
}

func TestBadPaths(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		for _, path := range []string{"", "a", "/a/", "//a", "/.", "/a/..", "/\x00", "/\n", "/\u0085", "/\ue000", "/\ufffd", "/😀", "/\xff"} {
			want(t, errorOf(c.Get(ctx, path)), ErrBadPath)
			want(t, errorOf(c.Children(ctx, path)), ErrBadPath)
			want(t, errorOf(c.Watch(ctx, path)), ErrBadPath)
			want(t, errorOf(c.WatchChildren(ctx, path)), ErrBadPath)
			want(t, c.Multi(ctx, Create(path, nil)), ErrBadPath)
		}
		edges := " ~\u00a0\ud7ff\uf900\uffef..."
		c.do(Create("/"+edges, nil))
		c.lists("/", edges)
	})
}

func TestOversizedRequestIsRefusedAndSparesTheConnection(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		watch := must(c.Watch(ctx, "/other"))
		data := make([]byte, MaxRequest-Create("/a", nil).Size())
		want(t, c.Multi(ctx, Create("/ab", data)), ErrTooLarge)
		want(t, c.Multi(ctx, Create("/a", data[:600_000]), Create("/b", data[:600_000])), ErrTooLarge)
		c.do(Create("/a", data))
		c.holds("/a", string(data), 0)
		quiet(t, watch)
	})
}

func TestCancelledWriteIsNotSent(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		c.do(Create("/a", nil))
		ctx, cancel := context.WithCancel(ctx)
		cancel()
		err := c.Multi(ctx, Set("/a", nil, 0))
		want(t, err, context.Canceled)
		wantUnsent(t, err)
		c.holds("/a", "", 0)
	})
}

func wantUnsent(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrUnavailable) || errors.Is(err, ErrUncertain) {
		t.Fatalf("got error %v, want ErrUnavailable alone", err)
	}
}

func TestCloseWakesWatchersAndEndsCalls(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		watch := must(c.Watch(ctx, "/a"))
		want(t, c.Close(), nil)
		fires(t, watch)
		wantUnsent(t, errorOf(c.Get(ctx, "/a")))
		wantUnsent(t, c.Multi(ctx, Create("/a", nil).Ephemeral()))
	})
}

func TestDirectoryRecipes(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		if names, nodes := must(List(ctx, c, "/a")), must(ReadDir(ctx, c, "/a")); len(names)+len(nodes) != 0 {
			t.Errorf("a missing node has %v and %v", names, nodes)
		}
		var makers sync.WaitGroup
		for range 4 {
			makers.Go(func() {
				if err := MakeDirs(ctx, c, "/a/b/c", "/many", "/"); err != nil {
					t.Error(err)
				}
			})
		}
		makers.Wait()
		c.lists("/a/b", "c")

		var ops []Op
		for i := range 2 * fanOut {
			ops = append(ops, Create(fmt.Sprint("/many/", i), fmt.Append(nil, i)))
		}
		c.do(ops...)
		if nodes := must(ReadDir(ctx, c, "/many")); len(nodes) != len(ops) || string(nodes["200"].Data) != "200" {
			t.Errorf("read %d nodes, with %q in 200", len(nodes), nodes["200"].Data)
		}
		if nodes := must(ReadDir(ctx, c, "/")); len(nodes) != 2 {
			t.Errorf("the root has %v", nodes)
		}
		enough := errors.New("enough")
		refuse := func(string, Node) error { return enough }
		want(t, Each(ctx, c, "/many", []string{"gone", "lost"}, refuse), nil)
		want(t, Each(ctx, c, "/many", []string{"gone", "7"}, refuse), enough)
		want(t, Each(ctx, c, "/many", []string{".."}, refuse), ErrBadPath)

		want(t, DeleteTree(ctx, c, "/a", Check("/leader", AnyVersion)), ErrNoNode)
		c.lists("/a/b", "c")
		want(t, DeleteTree(ctx, c, "/a", Check("/many", 0)), nil)
		want(t, DeleteTree(ctx, c, "/a"), nil)
		c.lists("/", "many")
	})
}

func TestAnnounce(t *testing.T) {
	contract(t, func(t *testing.T, ctx context.Context, c tree) {
		c.do(Create("/taken", nil))
		for _, path := range []string{"/live/nodes/a", "/taken"} {
			for i, data := range []string{"one", "one", "two"} {
				want(t, Announce(ctx, c, path, []byte(data)), nil)
				if c.holds(path, data, int32(i/2)).Owner != c.session() {
					t.Errorf("%s is not the session's", path)
				}
			}
		}
	})
}

func TestEmbeddedTreeSurvivesReopening(t *testing.T) {
	file := filepath.Join(t.TempDir(), "state.db")
	c := openFile(t, file)
	c.do(Create("/a", nil), Create("/a-", nil), Create("/a/n-", []byte("first")).Sequential(), Create("/gone", nil), Create("/was", nil))
	c.do(Set("/a", []byte("kept"), 0), Delete("/gone", 0), Create("/eph", nil).Ephemeral())
	want(t, Announce(t.Context(), c, "/was", nil), nil)
	want(t, c.Multi(t.Context(), Create("/failed", nil), Check("/a", 0)), ErrVersion)
	if _, err := OpenEmbedded(file); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("a second open gave %v", err)
	}
	want(t, c.Close(), nil)

	c = openFile(t, file)
	c.lists("/", "a", "a-")
	c.holds("/a", "kept", 1)
	c.do(Create("/a/n-", []byte("second")).Sequential())
	c.holds("/a/"+c.sorted("/a")[1], "second", 0)
}
