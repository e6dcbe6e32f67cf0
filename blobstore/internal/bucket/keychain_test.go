package bucket

import (
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestFailedRenewalIsRetriedAndLogged(t *testing.T) {
	i := newIssuer(t)
	useContainer(t, i)
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer func() { _ = file.Close() }()
	keys := newKeys(t, Config{Log: slog.New(slog.NewTextHandler(file, nil))})
	wantKey(t, keys, "container-0")
	wantKey(t, keys, "container-0")
	if i.requests.Load() != 1 {
		t.Errorf("fetched fresh credentials %d times", i.requests.Load())
	}

	i.fault.Store(&issuerFault{http.StatusServiceUnavailable, ""})
	keys.renew()
	testbed.Eventually(t, 30*time.Second, "a second failure, after a longer pause", func() bool {
		keys.mu.Lock()
		defer keys.mu.Unlock()
		return keys.pause > firstRenewalPause
	})
	wantKey(t, keys, "container-0") // they outlast the failures

	keys.mu.Lock()
	keys.expires = time.Now()
	keys.mu.Unlock()
	wantNoKey(t, keys, ErrUnavailable, containerRole, "503")

	i.generation.Add(1)
	i.fault.Store(nil)
	testbed.Eventually(t, 30*time.Second, "recovery", func() bool { return keys.current().id == "container-1" })
	wantKey(t, keys, "container-1")
	data, err := os.ReadFile(file.Name())
	must(t, err)
	if log := string(data); strings.Count(log, "cannot renew") != 1 || strings.Count(log, "renewed") != 1 || strings.Contains(log, "hunter2") {
		t.Errorf("want one failure, one recovery and no secret in:\n%s", log)
	}
}

func TestRequestsDoNotWaitForARenewal(t *testing.T) {
	useContainer(t, newIssuer(t))
	keys := newKeys(t, Config{})
	wantKey(t, keys, "container-0")
	release := make(chan struct{})
	defer close(release)
	keys.fetches.DoChan("", func() (any, error) { return <-release, nil })
	wantKey(t, keys, "container-0")
}

func TestCredentialsThatArriveExpiredAreTried(t *testing.T) {
	i := newIssuer(t)
	useContainer(t, i)
	i.life.Store(int64(-time.Hour))
	wantKey(t, newKeys(t, Config{}), "container-0")
}

func TestReplacedFileIsReadAgain(t *testing.T) {
	useContainer(t, newIssuer(t))
	path := setFile(t, "AWS_SHARED_CREDENTIALS_FILE", profileKeys("default", "first"))
	keys := newKeys(t, Config{})
	wantKey(t, keys, "first")

	must(t, os.WriteFile(path, []byte(profileKeys("default", "second")), 0o600))
	keys.expire()
	wantKey(t, keys, "second")

	must(t, os.WriteFile(path, []byte(profileKeys("default", "third")), 0o600))
	if !keys.timer.Reset(0) {
		t.Error("no reading of the file was planned")
	}
	testbed.Eventually(t, 30*time.Second, "the new key", func() bool { return keys.current().id == "third" })
}

func TestSourceNeverChanges(t *testing.T) {
	useContainer(t, newIssuer(t))
	path := setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "")
	container := newKeys(t, Config{})
	wantKey(t, container, "container-0")
	must(t, os.WriteFile(path, []byte(profileKeys("default", "file")), 0o600))
	container.expire()
	wantKey(t, container, "container-0")

	file := newKeys(t, Config{})
	wantKey(t, file, "file")
	must(t, os.Remove(path))
	file.expire()
	wantNoKey(t, file, ErrMisconfigured, "no longer")
}

func TestRejectedCredentialsAreReplaced(t *testing.T) {
	i := newIssuer(t)
	useContainer(t, i)
	endpoint := mock(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), "Credential=container-1/") {
			i.generation.Store(1)
			http.Error(w, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
			return
		}
		serveObject(w, r, r.Header.Get("X-Amz-Security-Token"))
	})
	token, err := ReadAll(t.Context(), openAt(t, endpoint), "a")
	if err != nil || string(token) != "t" {
		t.Errorf("signed with the token %q, %v", token, err)
	}
}
