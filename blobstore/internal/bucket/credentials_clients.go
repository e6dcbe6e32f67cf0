package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/logging"
	"golang.org/x/net/http/httpproxy"
)

// dialSource makes every connection to a source of credentials. Tests confine it to loopback.
var dialSource = (*net.Dialer).DialContext

// loadSDK sets up the SDK's provider for the environment and the profile.
func (c credentialChain) loadSDK(ctx context.Context, shared profile, options ...func(*awsconfig.LoadOptions) error) (config aws.Config, err error) {
	direct := directClient(5 * time.Second)
	options = append(options,
		awsconfig.WithRegion(cmp.Or(c.env.region.value, defaultRegion)),
		awsconfig.WithLogger(logging.Nop{}),
		awsconfig.WithDefaultsMode(aws.DefaultsModeLegacy), // the others replace the dialer, and "auto" asks for metadata
		awsconfig.WithRetryer(retryOnce),
		awsconfig.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 0 }),
		awsconfig.WithProcessCredentialOptions(func(o *processcreds.Options) { o.Timeout = fetchTimeout + time.Second }),
		awsconfig.WithEC2RoleCredentialOptions(c.useMetadataClient(shared)),
	)
	if c.env.caFile.value != "" {
		roots, bundle, err := systemAuthoritiesWith(c.env.caFile)
		if err != nil {
			return config, err
		}
		direct = direct.WithTransportOptions(func(t *http.Transport) { t.TLSClientConfig.RootCAs = roots })
		// Given no bundle, the SDK would read AWS_CA_BUNDLE, even where nimbo.s3.ca.file overrides it.
		options = append(options, awsconfig.WithCustomCABundle(bytes.NewReader(bundle)))
	}
	proxy := httpproxy.FromEnvironment().ProxyFunc()
	proxied := direct.WithTransportOptions(func(t *http.Transport) {
		t.Proxy = func(r *http.Request) (*url.URL, error) { return proxy(r.URL) }
	})
	options = append(options,
		awsconfig.WithHTTPClient(proxied),
		awsconfig.WithEndpointCredentialOptions(func(o *endpointcreds.Options) { o.HTTPClient = direct }),
	)
	err = shared.withFiles(func(configFiles, secretFiles []string) (err error) {
		options = append(options, awsconfig.WithSharedConfigFiles(configFiles), awsconfig.WithSharedCredentialsFiles(secretFiles))
		config, err = awsconfig.LoadDefaultConfig(ctx, options...)
		return err
	})
	return config, err
}

// retryOnce keeps a fetch short. The keychain and its callers do the waiting.
func retryOnce() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = 2
		o.RateLimiter = ratelimit.None // its refusal would hide the cause in a long outage
		o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 50 * time.Millisecond, nil })
	})
}

// useMetadataClient gives up early: the service is on the machine's own link, and answers at once or not at all.
func (c credentialChain) useMetadataClient(shared profile) func(*ec2rolecreds.Options) {
	client := directClient(time.Second).WithTimeout(2 * time.Second)
	return func(o *ec2rolecreds.Options) {
		o.Client = imds.NewFromConfig(aws.Config{
			ConfigSources: []any{c.variables, shared.SharedConfig},
			HTTPClient:    client.Freeze(), // or else the SDK replaces the dialer
			Retryer:       func() aws.Retryer { return aws.NopRetryer{} },
		})
	}
}

// directClient uses no proxy, as the services local to a machine or a container require.
func directClient(dialTimeout time.Duration) *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithTimeout(fetchTimeout / 2).WithTransportOptions(func(t *http.Transport) {
		t.Proxy = nil
		t.DisableKeepAlives = true
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			return dialSource(&net.Dialer{Timeout: dialTimeout}, ctx, network, address)
		}
	})
}

// systemAuthoritiesWith adds a file's authorities to the system's, since a private store may go with Amazon's STS.
func systemAuthoritiesWith(file setting) (roots *x509.CertPool, bundle []byte, err error) {
	bundle, err = readBundle(file.value)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", file.origin, err)
	}
	if roots, err = x509.SystemCertPool(); err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(bundle)
	return roots, bundle, nil
}
