package bucket

import "github.com/minio/minio-go/v7/pkg/credentials"

// minioProvider gives minio-go the current key for each request. It never blocks.
type minioProvider struct{ keys *keychain }

func (p minioProvider) Retrieve() (credentials.Value, error) {
	key := p.keys.current()
	return credentials.Value{AccessKeyID: key.id, SecretAccessKey: key.secret, SessionToken: key.token, SignerType: credentials.SignatureV4}, nil
}

func (p minioProvider) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return p.Retrieve()
}

func (minioProvider) IsExpired() bool { return true }
