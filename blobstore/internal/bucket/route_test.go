package bucket

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// answering opens a bucket whose requests never leave the process.
func answering(t *testing.T, config Config, answer func(*http.Request) (status int, body string)) *s3 {
	b := tampered(t, config, func(r *http.Request, _ http.RoundTripper) (*http.Response, error) {
		status, body := answer(r)
		return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), Request: r}, nil
	})
	b.backoff /= 100
	return b
}

func TestTheConfiguredHostIsUsed(t *testing.T) {
	for name, c := range map[string]struct {
		config      Config
		variable    string
		url, region string
	}{
		"region":         {config: Config{Region: "eu-west-1"}, url: "https://bucket.s3.eu-west-1.amazonaws.com/p/a", region: "eu-west-1"},
		"unknown region": {config: Config{Region: "eu-moon-9"}, url: "https://bucket.s3.eu-moon-9.amazonaws.com/p/a", region: "eu-moon-9"},
		"China":          {config: Config{Region: "cn-north-1"}, url: "https://bucket.s3.cn-north-1.amazonaws.com.cn/p/a", region: "cn-north-1"},
		"asked":          {url: "https://bucket.s3.ap-south-2.amazonaws.com/p/a", region: "ap-south-2"},
		"path": {
			config: Config{Region: "eu-west-1", Addressing: "path"},
			url:    "https://s3.eu-west-1.amazonaws.com/bucket/p/a", region: "eu-west-1",
		},
		"FIPS": {
			config: Config{Region: "us-east-2"}, variable: "AWS_USE_FIPS_ENDPOINT",
			url: "https://bucket.s3-fips.us-east-2.amazonaws.com/p/a", region: "us-east-2",
		},
		"dual-stack by variable": {
			config: Config{Region: "us-east-2"}, variable: "AWS_USE_DUALSTACK_ENDPOINT",
			url: "https://bucket.s3.dualstack.us-east-2.amazonaws.com/p/a", region: "us-east-2",
		},
		"dual-stack by name": {
			config: Config{Endpoint: "https://s3.dualstack.eu-west-3.amazonaws.com"},
			url:    "https://bucket.s3.dualstack.eu-west-3.amazonaws.com/p/a", region: "eu-west-3",
		},
		"accelerate": {
			config: Config{Endpoint: "https://s3-accelerate.amazonaws.com", Region: "eu-west-1"},
			url:    "https://bucket.s3-accelerate.amazonaws.com/p/a", region: "eu-west-1",
		},
		"private link": {
			config: Config{Endpoint: "https://bucket.vpce-1a-2b.s3.us-west-2.vpce.amazonaws.com"},
			url:    "https://bucket.bucket.vpce-1a-2b.s3.us-west-2.vpce.amazonaws.com/p/a", region: "us-west-2",
		},
		"own server": {
			config: Config{Endpoint: "http://store.example:80/", Region: "auto"},
			url:    "http://store.example/bucket/p/a", region: "auto",
		},
		"virtual": {
			config: Config{Endpoint: "https://store.example:9000", Addressing: "virtual"},
			url:    "https://bucket.store.example:9000/p/a", region: "ap-south-2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.variable != "" {
				t.Setenv(c.variable, "true")
			}
			c.config.URL = "s3://bucket/p"
			var sent *http.Request
			b := answering(t, c.config, func(r *http.Request) (int, string) {
				if r.URL.Query().Has("location") {
					return http.StatusOK, "<LocationConstraint>ap-south-2</LocationConstraint>"
				}
				sent = r
				return http.StatusNoContent, ""
			})
			must(t, b.Delete(t.Context(), "a"))
			if signature := sent.Header.Get("Authorization"); sent.URL.String() != c.url || !strings.Contains(signature, "/"+c.region+"/s3/") {
				t.Errorf("sent to %s with %q, want %s in %s", sent.URL, signature, c.url, c.region)
			}
		})
	}
}

func TestWhatIsNoBucketIsRefusedByName(t *testing.T) {
	for words, config := range map[string]Config{
		"S3 Express":          {URL: "s3://blobs--usw2-az1--x-s3/p", Region: "us-west-2"},
		"S3 Express One Zone": {URL: "s3://blobs", Endpoint: "https://s3express-usw2-az1.us-west-2.amazonaws.com"},
		"access point":        {URL: "s3://blobs", Endpoint: "https://name-123456789012.s3-accesspoint.us-west-2.amazonaws.com"},
		"nimbo.s3.addressing": {URL: "s3://blobs", Endpoint: "http://127.0.0.1:9000", Addressing: "virtual"},
	} {
		_, err := Open(config)
		wantError(t, err, ErrMisconfigured, words)
	}
}

func TestRefusedPathStyleNamesTheSetting(t *testing.T) {
	for _, provider := range []string{"oss", "cos", "obs"} {
		for _, region := range []string{"", "ap-guangzhou"} {
			config := playing(t, testbed.Providers[provider])
			config.Addressing = ""
			config.Region = region
			wantEveryCallFails(t, open(t, config), ErrMisconfigured, "set nimbo.s3.addressing to virtual")
		}
	}
}

func TestRefusalsAreToldApartAndShowNoSecret(t *testing.T) {
	const secret, token = "the-secret-key-itself", "the/session+token=itself"
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	t.Setenv("AWS_SESSION_TOKEN", token)
	reason := "because no identity-based policy allows the s3:GetObject action"
	cases := map[string]string{
		"AuthorizationHeaderMalformed": "wrong region",
		"RequestTimeTooSkewed":         "clock",
		"ExpiredToken":                 "have expired",
		"SignatureDoesNotMatch":        "rejects the credentials",
		"AccessDenied":                 "must be allowed",
	}
	for code := range cases {
		b := answering(t, Config{URL: "s3://bucket", Region: "us-east-1"}, func(*http.Request) (int, string) {
			message := strings.Repeat("arn:aws:iam::123456789012:role/nimbo ", 20) + secret + " " + token + "\n" + reason
			return http.StatusForbidden, "<Error><Code>" + code + "</Code><Message>" + message + "</Message></Error>"
		})
		_, err := b.Get(t.Context(), "a", 0, -1)
		wantError(t, err, ErrMisconfigured, reason)
		for other, words := range cases {
			if strings.Contains(err.Error(), words) != (other == code) {
				t.Errorf("%s and %q: %v", code, words, err)
			}
		}
		if strings.Contains(err.Error(), secret) || strings.Contains(err.Error(), token) {
			t.Errorf("%s shows a secret: %v", code, err)
		}
	}
}

func TestThrottlingIsToldFromAnOutage(t *testing.T) {
	for _, c := range []struct {
		status          int
		code            string
		busy, throttled bool
	}{
		{http.StatusServiceUnavailable, "SlowDown", true, true},
		{http.StatusTooManyRequests, "ServiceUnavailable", true, true},
		{http.StatusServiceUnavailable, "ServiceUnavailable", true, false},
		{http.StatusInternalServerError, "InternalError", false, false},
	} {
		b := answering(t, Config{URL: "s3://bucket", Region: "us-east-1"}, func(*http.Request) (int, string) {
			return c.status, "<Error><Code>" + c.code + "</Code></Error>"
		})
		err := b.Delete(t.Context(), "a")
		wantError(t, err, ErrUnavailable, c.code)
		if busy, ok := errors.AsType[Busy](err); ok != c.busy || busy.Throttled != c.throttled {
			t.Errorf("%d %s: busy %v, throttled %v", c.status, c.code, ok, busy.Throttled)
		}
	}
}
