package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	v4 "github.com/minio/minio-go/v7/pkg/signer"
)

// minio-go would put a host from its own tables in place of any that looks like Amazon's. So it is given a placeholder
// and no credentials, and each request gets its real address and its signature here.

const (
	placeholderHost = "store.invalid"
	defaultRegion   = "us-east-1"
	// globalEndpoint tells the region of any bucket of Amazon's.
	globalEndpoint = "https://s3.amazonaws.com"
)

// A route is where requests go, and the region that they are signed for.
type route struct {
	endpoint *url.URL
	region   string
	virtual  bool // the bucket is part of the host's name, not of the path
}

type routeKey struct{}

var (
	awsRegion   = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+$`)
	accessPoint = regexp.MustCompile(`\.(s3-accesspoint|s3-object-lambda|accesspoint\.s3-global)(-fips)?\.`)
)

// checkKind refuses those of Amazon's services that look like a bucket and are none.
func checkKind(bucket string, endpoint *url.URL, origin string) error {
	switch {
	case strings.HasSuffix(bucket, "--x-s3"), strings.HasSuffix(bucket, "--xa-s3"), strings.Contains(endpoint.Host, "s3express"):
		return misconfigured("nimbo.store.url names a directory bucket, and S3 Express One Zone is not supported: " +
			"it has its own way to sign in, and keeps data in a single zone; use a general purpose bucket")
	case accessPoint.MatchString(endpoint.Host):
		return misconfigured("%s is an access point's host, which Nimbo cannot address; leave it out, and put the access point's "+
			"alias in nimbo.store.url as the bucket", origin)
	}
	return nil
}

// routeIn returns the route to the bucket if it is in the region.
func (s *s3) routeIn(region string) (route, error) {
	text := s.env.endpoint.value
	if text == "" {
		var err error
		if text, err = s.env.amazonEndpoint(region); err != nil {
			return route{}, err
		}
	}
	endpoint, err := parseEndpoint(setting{text, s.env.endpoint.origin})
	if err != nil {
		return route{}, err
	}
	r := route{endpoint: endpoint, region: region, virtual: s.addressing == "virtual"}
	if s.addressing == "" || s.addressing == "auto" {
		amazons := s.env.endpoint.value == "" || strings.HasPrefix(endpoint.Host, "s3-accelerate.")
		r.virtual = s3utils.IsVirtualHostSupported(*endpoint, s.bucket) || amazons && !strings.Contains(s.bucket, ".")
	}
	if r.virtual && net.ParseIP(endpoint.Hostname()) != nil {
		return r, misconfigured("nimbo.s3.addressing is virtual, which needs a host name in %s, not an IP address", s.env.endpoint.origin)
	}
	return r, nil
}

// findRoute asks the bucket for its region, unless that is set or the endpoint's name tells.
func (s *s3) findRoute(ctx context.Context) (route, error) {
	r, err := s.routeIn(cmp.Or(s.env.region.value, defaultRegion))
	if err != nil || s.env.region.value != "" {
		return r, err
	}
	if s.env.endpoint.value == "" && !s.env.fips && !s.env.dualStack {
		r.endpoint, _ = url.Parse(globalEndpoint)
	} else if region := s3utils.GetRegionFromURL(*r.endpoint); s.env.endpoint.value != "" && awsRegion.MatchString(region) {
		return s.routeIn(region)
	}
	asker, err := s.newClient("")
	if err != nil {
		return r, err
	}
	region, err := asker.GetBucketLocation(context.WithValue(ctx, routeKey{}, r), s.bucket)
	switch refusal := reply(err); {
	case refusal.Region != "":
		region = refusal.Region
	case refusal.StatusCode == http.StatusNotImplemented, refusal.StatusCode == http.StatusMethodNotAllowed:
		region = defaultRegion
	case err != nil:
		return r, err
	}
	return s.routeIn(region)
}

// newClient returns a client that sends everything through the router. One with a region never asks for it.
func (s *s3) newClient(region string) (*minio.Core, error) {
	return minio.NewCore(placeholderHost, &minio.Options{
		Creds: credentials.NewStatic("", "", "", credentials.SignatureAnonymous), Secure: true, Region: region,
		BucketLookup: minio.BucketLookupPath, Transport: router{s}, MaxRetries: 1,
	})
}

// router sends a request along the route in its context.
type router struct{ *s3 }

func (t router) RoundTrip(request *http.Request) (*http.Response, error) {
	r := request.Context().Value(routeKey{}).(route)
	request = request.Clone(request.Context())
	u := request.URL
	u.Scheme = r.endpoint.Scheme
	u.Host = r.endpoint.Host
	if r.virtual {
		u.Host = t.bucket + "." + u.Host
		u.Path = strings.TrimPrefix(u.Path, "/"+t.bucket)
		u.RawPath = strings.TrimPrefix(u.RawPath, "/"+t.bucket)
	}
	request.Host = u.Host
	if err := describePayload(request); err != nil {
		return nil, err
	}
	key := t.keys.current()
	response, err := t.transport.RoundTrip(v4.SignV4(*request, key.id, key.secret, key.token, r.region))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) { // which the library would blame on the placeholder
		return nil, errors.New("the server closed the connection")
	} else if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		t.date.Store(&date)
	}
	boundBody(request, response)
	return response, nil
}

// describePayload has a small body signed. That of a PUT has a checksum instead, which costs less.
func describePayload(request *http.Request) error {
	const header = "X-Amz-Content-Sha256"
	if request.Method == http.MethodPut {
		request.Header.Set(header, "UNSIGNED-PAYLOAD")
		return nil
	}
	var body []byte
	if request.Body != nil {
		var err error
		if body, err = io.ReadAll(request.Body); err != nil {
			return err
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	request.Header.Set(header, fmt.Sprintf("%x", sha256.Sum256(body)))
	return nil
}

// parseEndpoint drops a port that is the scheme's own, since servers and proxies disagree on whether it is signed.
func parseEndpoint(endpoint setting) (*url.URL, error) {
	if strings.Contains(endpoint.value, "@") {
		return nil, misconfigured("%s must not hold credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", endpoint.origin)
	}
	u, err := url.Parse(strings.TrimRight(endpoint.value, "/"))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.Path+u.RawQuery+u.Fragment != "" {
		return nil, misconfigured("%s is %q; want a URL without a path, such as http://127.0.0.1:9000", endpoint.origin, endpoint.value)
	}
	u.Host = strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	return u, nil
}
