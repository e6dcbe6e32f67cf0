package bucket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	maxAttempts = 5
	maxTimeouts = 2 // attempts that end in a timeout are slow, so there are fewer
)

// final is an error that an attempt has already classified, and that must not be retried.
type final struct{ error }

// denial is a refusal by policy: the server is there, and knows the bucket and the credentials.
type denial struct{ credentials, said string }

func (d denial) Error() string {
	return fmt.Sprintf("the credentials from %s must be allowed to list, read, write and delete under nimbo.store.url (%s)", d.credentials, d.said)
}

// retry runs attempt until it succeeds, fails for good or has used its tries, and returns a classified error.
func (s *s3) retry(ctx context.Context, attempt func(context.Context) error) error {
	timeouts, renewed := 0, false
	for tries := 1; ; tries++ {
		err := s.keys.ensure(ctx)
		if err == nil {
			err = attempt(withStallLimit(ctx, s.stall))
		}
		if err == nil {
			return nil
		} else if ctx.Err() != nil {
			return ctx.Err()
		} else if done, ok := errors.AsType[final](err); ok {
			return done.error
		}
		if badCredentials(reply(err).Code) && !renewed {
			renewed = true // they may have been rotated or revoked early
			s.keys.expire()
			continue
		}
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
			timeouts++
		}
		if err = s.classify(err); !errors.Is(err, ErrUnavailable) || tries >= maxAttempts || timeouts >= maxTimeouts {
			return err
		}
		pause := s.backoff << (tries - 1)
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// reply returns the server's refusal in err, or the zero value.
func reply(err error) minio.ErrorResponse {
	response, _ := errors.AsType[minio.ErrorResponse](err)
	return response
}

func badCredentials(code string) bool {
	switch code {
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired",
		"XAdminUserNotFound": // versitygw's unknown access key
		return true
	}
	return false
}

func (s *s3) classify(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok && errors.Is(request.Err, ErrMisconfigured) {
		return request.Err
	} else if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrMisconfigured) {
		return err
	} else if fault, ok := errors.AsType[bodyError](err); ok {
		return fault
	} else if response := reply(err); response.Code != "" || response.StatusCode != 0 {
		return s.classifyReply(response)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return misconfigured("the certificate of nimbo.s3.endpoint %s is not trusted (nimbo.s3.ca.file names a private authority): %w", s.endpoint, err)
	case errors.Is(err, http.ErrSchemeMismatch), errors.As(err, new(tls.RecordHeaderError)):
		return misconfigured("nimbo.s3.endpoint %s does not speak TLS: %w", s.endpoint, err)
	}
	// The cause is only quoted, so that neither an EOF nor an inner deadline passes for the caller's own.
	return fmt.Errorf("%w: %s: %s", ErrUnavailable, s.endpoint, err.Error())
}

func (s *s3) classifyReply(r minio.ErrorResponse) error {
	said := fmt.Sprintf("%s: %.300s", r.Code, strings.Join(strings.Fields(r.Message), " "))
	switch r.Code {
	case minio.NoSuchKey, minio.NoSuchBucket:
		if r.XMLName.Local == "" { // the library's guess at a 404 that is not S3's
			return misconfigured("nimbo.s3.endpoint %s does not answer like S3: 404 without an error code", s.endpoint)
		} else if r.Code == minio.NoSuchKey {
			return ErrNotFound
		}
		return misconfigured("bucket %q in nimbo.store.url does not exist at %s", s.bucket, s.endpoint)
	case minio.InvalidBucketName:
		return misconfigured("%s refuses the bucket name in nimbo.store.url (%s)", s.endpoint, said)
	case minio.AuthorizationHeaderMalformed, minio.InvalidRegion, "PermanentRedirect", "IllegalLocationConstraintException":
		if r.Region != "" {
			return misconfigured("wrong region (%s); set nimbo.s3.region to %s (%s)", s.region, r.Region, said)
		}
		return misconfigured("wrong region (%s); set nimbo.s3.region to the bucket's (%s)", s.region, said)
	case "RequestTimeTooSkewed":
		return misconfigured("this machine's clock is too far from that of %s (%s)", s.endpoint, said)
	case minio.NoSuchUpload:
		return errAborted
	case "EntityTooSmall", "EntityTooLarge", "InvalidPart", "InvalidPartOrder":
		return errors.New(said)
	case "InternalError", "SlowDown", "RequestTimeout", "IncompleteBody", "OperationAborted", "ConditionalRequestConflict",
		"XMinioAdminBucketQuotaExceeded", "QuotaExceeded",
		"BadDigest", "XAmzContentChecksumMismatch": // we checked the body as it left, so it was damaged on the way
		return fmt.Errorf("%w: %s: %s", ErrUnavailable, s.endpoint, said)
	}
	if err := s.classifyEncryption(r, said); err != nil {
		return err
	}
	switch status := r.StatusCode; {
	case badCredentials(r.Code):
		return misconfigured("%s rejects the credentials from %s (%s)", s.endpoint, s.keys.origin(), said)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return misconfigured("%w", denial{s.keys.origin(), said})
	case status < http.StatusMultipleChoices, status == http.StatusTemporaryRedirect && r.Code == "TemporaryRedirect",
		status == http.StatusRequestTimeout, status == http.StatusConflict, status == http.StatusTooManyRequests,
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		return fmt.Errorf("%w: %s: %s", ErrUnavailable, s.endpoint, said)
	}
	return misconfigured("%s refused the request; check nimbo.s3.endpoint and nimbo.s3.region (%s)", s.endpoint, said)
}
