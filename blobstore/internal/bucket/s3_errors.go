package bucket

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"regexp"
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

// refusal is a request that the server will not take as it is, for a reason that has no error of its own here. The reason
// may be a feature that the server lacks.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Busy is an ErrUnavailable from a server that is there, and has asked for the request to be made again later.
type Busy struct {
	error
	// Throttled is set if it says that the reason is the rate of requests. Otherwise it may as well be down.
	Throttled bool
}

func (b Busy) Unwrap() error { return b.error }

// retry runs attempt until it succeeds, fails for good or has used its tries, and returns a classified error.
func (s *s3) retry(ctx context.Context, attempt func(context.Context) error) error {
	timeouts, renewed := 0, false
	for tries := 1; ; tries++ {
		err := s.keys.ensure(ctx)
		if err == nil {
			err = s.routed(withStallLimit(ctx, s.stall), attempt)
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

func (s *s3) routed(ctx context.Context, attempt func(context.Context) error) error {
	r, err := s.route.get(ctx, s.findRoute)
	if err != nil {
		return err
	}
	return attempt(context.WithValue(ctx, routeKey{}, r))
}

// where names the endpoint, and the setting or variable that gave it.
func (s *s3) where() string { return s.env.endpoint.origin + " " + s.endpoint }

// reply returns the server's refusal in err, or the zero value.
func reply(err error) minio.ErrorResponse {
	response, _ := errors.AsType[minio.ErrorResponse](err)
	return response
}

func badCredentials(code string) bool {
	switch code {
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired",
		"SecurityTokenExpired", // Alibaba's
		"XAdminUserNotFound":   // versitygw's unknown access key
		return true
	}
	return false
}

// badDigest reports whether a code says that a body does not match its checksum.
func badDigest(code string) bool { return code == "BadDigest" || code == "XAmzContentChecksumMismatch" }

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
	unknown, _ := errors.AsType[*net.DNSError](err)
	wrongName, _ := errors.AsType[x509.HostnameError](err)
	switch {
	case unknown != nil && unknown.IsNotFound && strings.HasPrefix(unknown.Name, s.bucket+"."):
		return fmt.Errorf("%w: no host is called %s; if the bucket belongs in the path, set nimbo.s3.addressing to path", ErrUnavailable, unknown.Name)
	case strings.HasPrefix(wrongName.Host, s.bucket+"."):
		return misconfigured("the certificate of %s does not cover %s; set nimbo.s3.addressing to path", s.where(), wrongName.Host)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return misconfigured("the certificate of %s is not trusted (nimbo.s3.ca.file names a private authority): %w", s.where(), err)
	case errors.Is(err, http.ErrSchemeMismatch), errors.As(err, new(tls.RecordHeaderError)):
		return misconfigured("%s does not speak TLS: %w", s.where(), err)
	}
	// The cause is only quoted, so that neither an EOF nor an inner deadline passes for the caller's own.
	return fmt.Errorf("%w: %s: %s", ErrUnavailable, s.endpoint, err.Error())
}

// maxQuoted is long enough for AWS's denials, which name the caller, the resource and the policy before the reason.
const maxQuoted = 2000

// quote returns what a server said, on one line. Some repeat the request that they could not verify, token included.
func (s *s3) quote(r minio.ErrorResponse) string {
	said := r.Code + ": " + strings.Join(strings.Fields(r.Message), " ")
	key := s.keys.current()
	for _, secret := range []string{key.secret, key.token, url.QueryEscape(key.token)} {
		if len(secret) >= 8 { // a shorter one could be any word
			said = strings.ReplaceAll(said, secret, "[secret]")
		}
	}
	return fmt.Sprintf("%.*s", maxQuoted, said)
}

var (
	aboutLoad       = regexp.MustCompile(`(?i)throttl|SlowDown|TooManyRequests|RequestLimitExceeded|QpsLimitExceeded`)
	aboutAddressing = regexp.MustCompile(`(?i)PathStyleDomainForbidden|SecondLevelDomainForbidden|VirtualHostDomainRequired|virtual[- ]host`)
	aboutExpiry     = regexp.MustCompile(`(?i)ExpiredToken|TokenExpired|TokenRefreshRequired`)
)

func (s *s3) classifyReply(r minio.ErrorResponse) error {
	said := s.quote(r)
	unavailable := fmt.Errorf("%w: %s: %s", ErrUnavailable, s.endpoint, said)
	switch r.Code {
	case minio.NoSuchKey, minio.NoSuchBucket:
		if r.XMLName.Local == "" { // the library's guess at a 404 that is not S3's
			return misconfigured("%s does not answer like S3: 404 without an error code", s.where())
		} else if r.Code == minio.NoSuchKey {
			return ErrNotFound
		}
		return misconfigured("bucket %q in nimbo.store.url does not exist at %s", s.bucket, s.endpoint)
	case minio.InvalidBucketName:
		return misconfigured("%s refuses the bucket name in nimbo.store.url (%s)", s.endpoint, said)
	case minio.AuthorizationHeaderMalformed, minio.InvalidRegion, "InvalidRegionName", "PermanentRedirect", "IllegalLocationConstraintException":
		return s.wrongRegion(r, said)
	case "RequestTimeTooSkewed":
		return misconfigured("this machine's clock is too far from that of %s (%s)", s.endpoint, said)
	case minio.NoSuchUpload:
		return errAborted
	case "EntityTooSmall", "EntityTooLarge", "InvalidPart", "InvalidPartOrder":
		return refusal{errors.New(said)}
	case "InternalError", "RequestTimeout", "IncompleteBody", "OperationAborted", "ConditionalRequestConflict",
		"XMinioAdminBucketQuotaExceeded", "QuotaExceeded":
		return unavailable
	case "InvalidDigest": // some servers' word for a body that does not match, and others' for a checksum that they do not know
		return refusal{unavailable}
	}
	switch status := r.StatusCode; {
	case badDigest(r.Code): // we checked the body as it left, so it was damaged on the way
		return unavailable
	case aboutLoad.MatchString(r.Code), status == http.StatusTooManyRequests:
		return Busy{error: unavailable, Throttled: true}
	case status == http.StatusServiceUnavailable:
		return Busy{error: unavailable}
	case aboutExpiry.MatchString(r.Code):
		return misconfigured("the credentials from %s have expired, and it has no newer ones (%s)", s.keys.origin(), said)
	case badCredentials(r.Code):
		return misconfigured("%s rejects the credentials from %s (%s)", s.endpoint, s.keys.origin(), said)
	case aboutAddressing.MatchString(said):
		return misconfigured("%s wants the bucket in the host's name; set nimbo.s3.addressing to virtual (%s)", s.endpoint, said)
	}
	if err := s.classifyEncryption(r, said); err != nil {
		return err
	}
	switch status := r.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return misconfigured("%w", denial{s.keys.origin(), said})
	case status == http.StatusMovedPermanently && r.Region != "":
		return s.wrongRegion(r, said)
	case status < http.StatusMultipleChoices, status == http.StatusTemporaryRedirect && r.Code == "TemporaryRedirect",
		status == http.StatusRequestTimeout, status == http.StatusConflict,
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		return unavailable
	}
	return refusal{misconfigured("%s refused the request; check %s and nimbo.s3.region (%s)", s.endpoint, s.env.endpoint.origin, said)}
}

func (s *s3) wrongRegion(r minio.ErrorResponse, said string) error {
	used := "none is set"
	if region := s.env.region; region.value != "" {
		used = region.value + ", from " + region.origin
	}
	return misconfigured("wrong region (%s); set nimbo.s3.region to %s (%s)", used, cmp.Or(r.Region, "the bucket's"), said)
}
