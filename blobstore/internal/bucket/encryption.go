package bucket

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"sync/atomic"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
)

// encryptionOf returns nil if the bucket's own default is to apply.
func encryptionOf(config Config) (sse encrypt.ServerSide, err error) {
	switch config.Encryption {
	case "":
	case "sse-s3":
		sse = encrypt.NewSSE()
	case "sse-kms":
		sse, err = encrypt.NewSSEKMS(config.KMSKeyID, nil)
	default:
		err = misconfigured("nimbo.s3.encryption must be sse-s3 or sse-kms")
	}
	return sse, err
}

// encryptionGuard fails a PUT unless the reply confirms the encryption that it asked for. Some servers ignore the request.
type encryptionGuard struct {
	next http.RoundTripper
	// latest is how the last whole object was encrypted. Unlike the settings, that shows the bucket's default too.
	latest *atomic.Pointer[encryption]
}

// encryption is what a store says of how it has encrypted an object.
type encryption struct{ method, key string }

func encryptionIn(reply http.Header) encryption {
	return encryption{method: reply.Get(encrypt.SseGenericHeader), key: reply.Get(encrypt.SseKmsKeyID)}
}

func (s *s3) CheckEncryption(ctx context.Context, name string) error {
	if s.latestEncryption.Load() == nil {
		probe := newProbeName()
		if err := WriteAll(ctx, s, probe, []byte(probeContent)); err != nil {
			return err
		}
		_ = tidy(ctx, probe, s.Delete) // nothing trips over a probe that stays
	}
	return s.do(ctx, "check encryption of", name, func(ctx context.Context, key string) error {
		info, err := s.head(ctx, key)
		if err == nil && encryptionIn(info.Metadata) != *s.latestEncryption.Load() {
			return final{errors.New("it is not encrypted as new objects are")}
		}
		return err
	})
}

func (g encryptionGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(request)
	if err != nil || request.Method != http.MethodPut || response.StatusCode != http.StatusOK {
		return response, err
	}
	if err := confirm(request.Header, response.Header); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	if !request.URL.Query().Has("uploadId") {
		g.latest.Store(new(encryptionIn(response.Header)))
	}
	return response, nil
}

// confirmUpload does the same for an object that was uploaded in parts, by asking: MinIO does not say when it begins one.
func (s *s3) confirmUpload(ctx context.Context, name string) error {
	if s.sse == nil {
		return nil
	}
	asked := http.Header{}
	s.sse.Marshal(asked)
	return s.do(ctx, "check encryption of", name, func(ctx context.Context, key string) error {
		info, err := s.head(ctx, key)
		if err != nil {
			return err
		}
		return confirm(asked, info.Metadata)
	})
}

func confirm(asked, got http.Header) error {
	if want := asked.Get(encrypt.SseGenericHeader); want != "" && got.Get(encrypt.SseGenericHeader) != want {
		return misconfigured("the server ignores nimbo.s3.encryption: it took a write without confirming %s", want)
	}
	return nil
}

var aboutEncryption = regexp.MustCompile(`(?i)\bkms\b|encrypt`)

// classifyEncryption returns nil unless the reply is about encryption.
func (s *s3) classifyEncryption(r minio.ErrorResponse, said string) error {
	switch {
	case !aboutEncryption.MatchString(said):
		return nil
	case r.StatusCode >= http.StatusInternalServerError && r.StatusCode != http.StatusNotImplemented:
		return fmt.Errorf("%w: %s: %s", ErrUnavailable, s.endpoint, said)
	}
	return misconfigured("%s refuses the encryption; check nimbo.s3.encryption and nimbo.s3.kms.key.id, "+
		"and that the credentials from %s may use the key (%s)", s.endpoint, s.keys.origin(), said)
}
