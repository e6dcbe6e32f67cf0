package bucket

import (
	"context"
	"fmt"
	"net/http"
	"regexp"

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
type encryptionGuard struct{ next http.RoundTripper }

func (g encryptionGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(request)
	asked := request.Header.Get(encrypt.SseGenericHeader)
	if err != nil || asked == "" || request.Method != http.MethodPut || response.StatusCode != http.StatusOK {
		return response, err
	}
	if err := confirm(request.Header, response.Header); err != nil {
		_ = response.Body.Close()
		return nil, err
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
	if want := asked.Get(encrypt.SseGenericHeader); got.Get(encrypt.SseGenericHeader) != want {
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
