package bucket

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/sync/singleflight"
)

const (
	fetchTimeout = 10 * time.Second
	rereadAfter  = 5 * time.Minute  // for credentials with no expiry, since their file may be replaced
	refetchAfter = 10 * time.Second // after a failed renewal, while the old credentials last
)

// keychain holds the current credentials. It renews them in the background halfway through their life, so that
// requests wait for a source only when there is nothing valid to sign with.
type keychain struct {
	signing *credentials.Credentials // minio-go's view, which never blocks
	region  string
	fetches singleflight.Group

	mu      sync.Mutex
	source  *source // the first to answer is kept, so that a passing fault cannot change our identity
	value   credentials.Value
	valid   bool
	renewAt time.Time
}

func newKeychain(region string) *keychain {
	k := &keychain{region: region}
	k.signing = credentials.New(k)
	return k
}

// ensure returns nil when there are credentials to sign with.
func (k *keychain) ensure(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	k.mu.Lock()
	now := time.Now()
	usable := k.valid && (k.value.Expiration.IsZero() || now.Before(k.value.Expiration))
	due := now.After(k.renewAt)
	if due {
		k.renewAt = now.Add(refetchAfter)
	}
	k.mu.Unlock()
	if usable && !due {
		return nil
	}

	fetched := k.fetches.DoChan("", func() (any, error) { return nil, k.renew() })
	if usable {
		return nil
	}
	select {
	case result := <-fetched:
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(2 * fetchTimeout): // a credential_process takes no context
		k.fetches.Forget("")
		return final{fmt.Errorf("%w: the source of S3 credentials did not answer in %v", ErrUnavailable, 2*fetchTimeout)}
	}
}

func (k *keychain) renew() error {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	k.mu.Lock()
	known := k.source
	k.mu.Unlock()

	source, value, err := findCredentials(ctx, known, k.region)
	if err != nil {
		return err
	}
	life := rereadAfter
	if !value.Expiration.IsZero() {
		life = time.Until(value.Expiration) / 2
	}
	k.mu.Lock()
	k.source, k.value, k.valid, k.renewAt = source, value, true, time.Now().Add(life)
	k.mu.Unlock()
	k.signing.Expire()
	return nil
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

// Retrieve implements credentials.Provider.
func (k *keychain) Retrieve() (credentials.Value, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.value, nil
}

// RetrieveWithCredContext implements credentials.Provider.
func (k *keychain) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return k.Retrieve()
}

// IsExpired implements credentials.Provider. It is renew that tells the library of a change.
func (*keychain) IsExpired() bool { return false }
