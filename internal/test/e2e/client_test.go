package e2e

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/nimbus/client"
)

// The Go client knows some of Nimbo's errors by their words, so these tests need a real one.

func dialClient(t testing.TB, addr string) *client.Client {
	t.Helper()
	c, err := client.Dial(t.Context(), client.Config{Seeds: []string{addr}})
	drive.Must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got %v, want an error that matches %q", err, target)
	}
}

// meanwhile is empty content that does something between an upload's beginning and its finish.
type meanwhile func() error

func (f meanwhile) Read([]byte) (int, error) {
	if err := f(); err != nil {
		return 0, errors.New("meanwhile: " + err.Error()) // must match nothing that a test expects
	}
	return 0, io.EOF
}

func TestClientExplainsAnUploadThatLostARace(t *testing.T) {
	t.Parallel()
	raw, _ := dev(t, t.TempDir())
	ctx, c := t.Context(), dialClient(t, raw.Addr)

	create := meanwhile(func() error { return c.Create(ctx, "k", strings.NewReader("first"), client.CreateOptions{}) })
	wantIs(t, c.Create(ctx, "k", create, client.CreateOptions{}), client.ErrExists)
	wantIs(t, c.Update(ctx, "k", meanwhile(func() error { return c.Delete(ctx, "k") })), client.ErrNotFound)
}

func TestClientDoubtsAChangeThatIsNotDurable(t *testing.T) {
	t.Parallel()
	cluster := drive.NewCluster(t)
	proxy := testbed.NewS3Proxy(t, cluster.S3)
	n, raw := cluster.Leader(map[string]any{"nimbo.s3.endpoint": proxy.Endpoint})
	proxy.Intercept(func(r *http.Request) testbed.Fault {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/records/") {
			return testbed.Fail
		}
		return testbed.Pass
	})

	err := dialClient(t, n.Addr).Create(t.Context(), "k", strings.NewReader("content"), client.CreateOptions{})
	wantIs(t, err, client.ErrUnconfirmed)
	drive.Equal(t, "the blob", string(raw.Get("k")), "content")
}
