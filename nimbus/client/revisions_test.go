package client

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/nimbo-project/nimbo/internal/wire"
)

func (n *node) NimboPlanRestore(context.Context, string, string) (string, error) {
	return `{"to": {"key": "k", "revision": {"generation": 1, "sequence": 4}}, "as_of": "1.9"}`, nil
}

func (n *node) NimboRestore(_ context.Context, key, revision, asOf string) error {
	n.blobs[key] = []byte(revision + " as of " + asOf)
	return nil
}

func (n *node) BeginUpdateBlob(_ context.Context, key string) (string, error) {
	if n.blobs[key] == nil {
		return "", &wire.KeyNotFoundException{Msg: key}
	}
	n.sessions[key] = nil
	return key, nil
}

func TestARestoreIsRepeatedWithoutChoosingAgain(t *testing.T) {
	cl := newCluster(t)
	first, second := cl.start(), cl.start()
	c := cl.dial(first, second)
	cl.on("nimboRestore", 1, cl.failOver(second))
	restored, err := c.Restore(t.Context(), "k", RestoreOptions{})
	check(t, err)
	wantBytes(t, cl.blob("k"), []byte("1.4 as of 1.9"))
	if plans, restores := cl.count("nimboPlanRestore"), cl.count("nimboRestore"); plans != 1 || restores != 2 || restored.Revision != "1.4" {
		t.Errorf("%d plans and %d restores gave revision %s", plans, restores, restored.Revision)
	}

	cl.on("nimboRestore", 1, func() error { return errors.New(": the outcome of the write is unknown") })
	restored, err = c.Restore(t.Context(), "k", RestoreOptions{})
	if !errors.Is(err, ErrUnconfirmed) || restored.Revision != "1.4" {
		t.Errorf("in doubt: revision %q, %v", restored.Revision, err)
	}
}

func TestPutUpdatesAKeyThatAnotherHasJustCreated(t *testing.T) {
	cl := newCluster(t)
	c := cl.dial(cl.start())
	cl.on("finishBlobUpload", 1, func() error {
		cl.blobs["k"] = []byte("another's")
		return errors.New(": the blob exists")
	})
	if created, err := c.Put(t.Context(), "k", bytes.NewReader([]byte("mine")), CreateOptions{}); created || err != nil {
		t.Errorf("created: %t, %v", created, err)
	}
	wantBytes(t, cl.blob("k"), []byte("mine"))
}

func TestCallsAboutThePastNeedANimbo(t *testing.T) {
	cl := newCluster(t)
	c := cl.dial(cl.start("nimboPlanRestore", "nimboBeginDownload", "nimboListBlobs"))
	_, restore := c.Restore(t.Context(), "k", RestoreOptions{})
	_, download := c.DownloadRevision(t.Context(), "k", "1.1", new(bytes.Buffer))
	_, list := c.ListDetails(t.Context())
	for _, err := range []error{restore, download, list} {
		wantError(t, err, ErrUnsupported, "Java Nimbus")
	}
}
