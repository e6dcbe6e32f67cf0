package bucket

import (
	"context"
	"log/slog"
	"sync"
	"time"
	"weak"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/singleflight"
)

const (
	fetchTimeout = 20 * time.Second
	rereadAfter  = 5 * time.Minute  // for credentials with no expiry, since their file may be replaced
	expiredLife  = 10 * time.Second // for credentials that arrive expired: our clock may be wrong, so the store judges

	// The pause after a failed renewal doubles from the first to the longest. It stays short while requests fail.
	firstRenewalPause   = 250 * time.Millisecond
	longestRenewalPause = time.Minute
	urgentRenewalPause  = 2 * time.Second
)

// accessKey is what a request is signed with.
type accessKey struct{ id, secret, token string }

// keychain holds the current credentials. It renews them in the background halfway through their life, so that
// requests wait for a source only when there is nothing valid to sign with.
type keychain struct {
	chain   credentialChain
	log     *slog.Logger
	fetches singleflight.Group

	mu       sync.Mutex
	source   source // the first to answer is kept, so that a passing fault cannot change our identity
	key      accessKey
	valid    bool
	expires  time.Time // zero for never
	timer    *time.Timer
	failure  error         // of the last renewal
	pause    time.Duration // after the last renewal, if it failed
	askAgain time.Time     // until then, requests get the failure and leave the source alone
}

// ensure returns nil when there are credentials to sign with.
func (k *keychain) ensure(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if known, err := k.state(); known {
		return err
	}
	select {
	case result := <-k.renew():
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// state returns the result of ensure, if that is known without a fetch.
func (k *keychain) state() (known bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	if k.valid && (k.expires.IsZero() || now.Before(k.expires)) {
		return true, nil
	}
	return k.failure != nil && now.Before(k.askAgain), k.failure
}

// renew starts a fetch, or joins the one that is running.
func (k *keychain) renew() <-chan singleflight.Result {
	return k.fetches.DoChan("", func() (any, error) { return nil, k.fetch() })
}

func (k *keychain) fetch() error {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	k.mu.Lock()
	known := k.source
	k.mu.Unlock()

	// Until a source has answered there is nothing to renew: the caller reports a failure and tries again.
	if known.name == "" {
		found, value, err := k.chain.find(ctx)
		if err == nil {
			k.store(found, value)
		}
		return err
	}
	value, err := known.fetch(ctx)
	if err != nil {
		k.fail(err)
		return err
	}
	k.store(known, value)
	return nil
}

func (k *keychain) store(from source, value aws.Credentials) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.failure != nil {
		k.log.Info("renewed the S3 credentials after a failure", "source", from.name)
	}
	k.source = from
	k.key = accessKey{value.AccessKeyID, value.SecretAccessKey, value.SessionToken}
	k.valid = true
	k.failure = nil
	k.pause = 0
	if !value.CanExpire {
		k.expires = time.Time{}
		k.renewIn(rereadAfter)
		return
	}
	k.expires = value.Expires
	if time.Until(k.expires) <= 0 {
		k.expires = time.Now().Add(expiredLife)
	}
	k.renewIn(max(time.Until(k.expires)/2, firstRenewalPause))
}

func (k *keychain) fail(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.failure == nil {
		k.log.Warn("cannot renew the S3 credentials; trying again", "error", err)
	}
	k.failure = err
	k.pause = min(max(2*k.pause, firstRenewalPause), longestRenewalPause)
	k.askAgain = time.Now().Add(min(k.pause, urgentRenewalPause))
	k.renewIn(k.pause)
}

// renewIn sets the timer, under k.mu. A bucket is never closed, so the timer must not keep its keychain alive.
func (k *keychain) renewIn(wait time.Duration) {
	if k.timer != nil {
		k.timer.Reset(wait)
		return
	}
	pointer := weak.Make(k)
	k.timer = time.AfterFunc(wait, func() {
		if k := pointer.Value(); k != nil {
			k.renew()
		}
	})
}

// current must follow a successful ensure.
func (k *keychain) current() accessKey {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.key
}

// expire makes the next request wait for new credentials.
func (k *keychain) expire() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.valid = false
}

// origin names the source of the credentials in use. It must follow a successful ensure.
func (k *keychain) origin() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.source.name
}
