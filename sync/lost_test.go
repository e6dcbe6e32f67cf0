package blobsync

import (
	"errors"
	"os"
	"testing"

	"github.com/nimbo-project/nimbo/blobstore"
)

func (n *node) awaitLost(b blob, want bool) {
	n.t.Helper()
	n.await("the verdict of "+n.self+" on "+b.Key, func() bool { return must(n.Lost(n.t.Context()))[b.Object] == want })
}

func TestEveryNimbusLearnsWhatOneFindsLost(t *testing.T) {
	t.Parallel()
	a := alone(t)
	other := newNode(t, "b:6627", a.zk, a.bucket)
	missing, damaged, sound := a.putRemote("missing", 100), a.putRemote("damaged", 200), a.putRemote("sound", 300)
	ok(t, os.Remove(a.object(missing)))
	ok(t, os.WriteFile(a.object(damaged), make([]byte, 200), 0o600))
	a.run()
	other.awaitLost(missing, true)
	other.awaitLost(damaged, true)
	other.awaitLost(sound, false)

	ok(t, os.WriteFile(a.object(missing), missing.data, 0o600))
	other.awaitLost(missing, false)
	a.put("damaged", 201)
	other.awaitLost(damaged, false)
}

func TestDownloadFindsLostWhatNoMirrorHasRoomFor(t *testing.T) {
	t.Parallel()
	n := alone(t, capAt(10))
	b := n.putRemote("large", 100)
	ok(t, os.Remove(n.object(b)))
	n.run()
	if _, err := n.read(b); !errors.Is(err, blobstore.ErrCorrupt) {
		t.Fatalf("the download ended with %v", err)
	}
	n.awaitLost(b, true)

	ok(t, os.WriteFile(n.object(b), b.data, 0o600))
	n.serves(b)
	n.awaitLost(b, false)
}
