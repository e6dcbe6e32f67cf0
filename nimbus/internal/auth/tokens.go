package auth

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/wire"
)

// A worker logs in with DIGEST-MD5, giving its token's info as the user name and the signature as the password. The
// signature is an HMAC of the info's compressed bytes, under a key that servers read from ZooKeeper.

// maxTokenInfo bounds what a caller who has not logged in can make us decompress.
const maxTokenInfo = 2048

// TokenName returns the name of a service's token among a topology's credentials.
func TokenName(service wire.WorkerTokenServiceType) string {
	return "STORM_WORKER_TOKEN_" + service.String()
}

// IssueToken returns a token as a credential, and the new key that verifies it.
func IssueToken(service wire.WorkerTokenServiceType, info *wire.WorkerTokenInfo) (string, *wire.PrivateWorkerKey, error) {
	key := &wire.PrivateWorkerKey{Key: make([]byte, 32), UserName: info.UserName, ExpirationTimeMillis: info.ExpirationTimeMillis}
	_, _ = rand.Read(key.Key) // never fails
	encoded, err := wire.Marshal(info)
	if err != nil {
		return "", nil, err
	}
	token, err := wire.Marshal(&wire.WorkerToken{ServiceType: service, Info: encoded, Signature: sign(key, encoded)})
	return base64.StdEncoding.EncodeToString(token), key, err
}

func sign(key *wire.PrivateWorkerKey, info []byte) []byte {
	mac := hmac.New(sha256.New, key.Key)
	mac.Write(info)
	return mac.Sum(nil)
}

// ReadToken returns what a credential says of itself, unverified, or nil if it is no token.
func ReadToken(credential string) *wire.WorkerTokenInfo {
	var token wire.WorkerToken
	var info wire.WorkerTokenInfo
	data, err := base64.StdEncoding.DecodeString(credential)
	if err != nil || !unmarshalSmall(data, &token) || !unmarshalSmall(token.Info, &info) {
		return nil
	}
	return &info
}

func unmarshalSmall(data []byte, value thrift.TStruct) bool {
	if len(data) > maxTokenInfo || !bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
		return false
	}
	_, err := wire.UnmarshalWithin(data, 2*maxTokenInfo, value)
	return err == nil
}

// KeyFinder returns the key of a topology's token for Nimbus, or nil.
type KeyFinder func(ctx context.Context, id string, version int64) *wire.PrivateWorkerKey

// Login returns the password that goes with a user name that is a live token's, and whom the token stands for.
func (find KeyFinder) Login(ctx context.Context, username string) (password, principal string, ok bool) {
	var info wire.WorkerTokenInfo
	encoded, err := base64.StdEncoding.DecodeString(username)
	if err != nil || !unmarshalSmall(encoded, &info) {
		return "", "", false
	}
	key := find(ctx, info.TopologyId, info.SecretVersion)
	if key == nil || key.UserName != info.UserName || min(key.ExpirationTimeMillis, info.ExpirationTimeMillis) <= time.Now().UnixMilli() {
		return "", "", false
	}
	return base64.StdEncoding.EncodeToString(sign(key, encoded)), info.UserName, true
}
