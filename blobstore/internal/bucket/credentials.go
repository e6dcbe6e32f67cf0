package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// source is one place that may have credentials.
type source struct {
	name  string
	fetch func(context.Context) (credentials.Value, error)
}

var (
	// errAbsent is the only error that lets the search go on. A source that is set up and fails is reported.
	errAbsent = errors.New("not set")
	// errBusy is a 5xx or throttling reply from a source.
	errBusy = errors.New("the service is failing or busy")
)

// findCredentials asks the known source again, or else searches the usual AWS sources in order.
func findCredentials(ctx context.Context, known *source, region string) (*source, credentials.Value, error) {
	if known != nil {
		value, err := known.fetch(ctx)
		return known, value, known.check(value, err)
	}
	var looked []string
	for _, s := range sources(region) {
		value, err := s.fetch(ctx)
		switch {
		case errors.Is(err, errAbsent):
			looked = append(looked, s.name)
		case s.name == instanceRole && err != nil && !errors.Is(err, errBusy): // most machines have no such service
			looked = append(looked, fmt.Sprintf("%s (%v)", s.name, err))
		default:
			return &s, value, s.check(value, err)
		}
	}
	return nil, credentials.Value{}, misconfigured("found no S3 credentials; looked in %s", strings.Join(looked, "; "))
}

// check classifies the result of a fetch. The library would take empty keys to mean anonymous access.
func (s *source) check(value credentials.Value, err error) error {
	request, sent := errors.AsType[*url.Error](err)
	switch {
	case sent && request.Op != "parse", errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: get S3 credentials from %s: %s", ErrUnavailable, s.name, err.Error())
	case err != nil:
		return misconfigured("get S3 credentials from %s: %s", s.name, err.Error())
	case value.AccessKeyID == "" || value.SecretAccessKey == "":
		return misconfigured("the S3 credentials from %s lack the access key or the secret key", s.name)
	}
	return nil
}

const instanceRole = "the instance role"

func sources(region string) []source {
	// The library's IAM provider picks among the last three by the same variables, in the same order.
	return []source{
		{"the environment (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY)", fromEnvironment},
		{describeProfile(), fromProfile},
		{"web identity (AWS_WEB_IDENTITY_TOKEN_FILE)", func(ctx context.Context) (credentials.Value, error) {
			if os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") == "" {
				return credentials.Value{}, errAbsent
			}
			provider := &credentials.IAM{Endpoint: os.Getenv("AWS_ENDPOINT_URL_STS"), Region: region}
			return ask(ctx, provider, http.ProxyFromEnvironment, fetchTimeout)
		}},
		{"the container role (AWS_CONTAINER_CREDENTIALS_RELATIVE_URI, AWS_CONTAINER_CREDENTIALS_FULL_URI)", fromContainer},
		{instanceRole, fromInstance},
	}
}

func fromEnvironment(context.Context) (credentials.Value, error) {
	value, err := new(credentials.EnvAWS).Retrieve()
	if err == nil && value.AccessKeyID == "" && value.SecretAccessKey == "" {
		err = errAbsent
	}
	// A secret that was made from a file often keeps its line ending.
	value.AccessKeyID = strings.TrimSpace(value.AccessKeyID)
	value.SecretAccessKey = strings.TrimSpace(value.SecretAccessKey)
	value.SessionToken = strings.TrimSpace(value.SessionToken)
	return value, err
}

func fromProfile(ctx context.Context) (credentials.Value, error) {
	profile, err := loadProfile()
	value := credentials.Value{
		AccessKeyID:     profile["aws_access_key_id"],
		SecretAccessKey: profile["aws_secret_access_key"],
		SessionToken:    profile["aws_session_token"],
		SignerType:      credentials.SignatureV4,
	}
	switch {
	case err != nil:
		return value, err
	case profile == nil && os.Getenv("AWS_PROFILE") != "":
		return value, errors.New("AWS_PROFILE names a profile that is in neither file")
	case profile["role_arn"] != "":
		return value, errors.New("role_arn is not supported in a profile; use credential_process, or AWS_WEB_IDENTITY_TOKEN_FILE with AWS_ROLE_ARN")
	case value.AccessKeyID != "" || value.SecretAccessKey != "":
		return value, nil
	case profile["credential_process"] != "" || profile["sso_role_name"] != "":
		return ask(ctx, &credentials.FileAWSCredentials{}, http.ProxyFromEnvironment, fetchTimeout)
	}
	return value, errAbsent
}

func fromContainer(ctx context.Context) (credentials.Value, error) {
	if os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") == "" && os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") == "" {
		return credentials.Value{}, errAbsent
	}
	return ask(ctx, &credentials.IAM{}, nil, fetchTimeout)
}

func fromInstance(ctx context.Context) (credentials.Value, error) {
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return credentials.Value{}, errors.New("turned off by AWS_EC2_METADATA_DISABLED")
	}
	endpoint := cmp.Or(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), credentials.DefaultIAMRoleEndpoint)
	// The service is on the machine's own link: it answers at once or not at all.
	return ask(ctx, &credentials.IAM{Endpoint: strings.TrimRight(endpoint, "/")}, nil, 2*time.Second)
}

// ask runs one of the library's providers. Services local to the machine must not be asked through a proxy.
func ask(ctx context.Context, provider credentials.Provider, proxy func(*http.Request) (*url.URL, error), timeout time.Duration) (credentials.Value, error) {
	client := &http.Client{
		Transport:     busyAsError{&http.Transport{Proxy: proxy, DisableKeepAlives: true}},
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return provider.RetrieveWithCredContext(&credentials.CredContext{Client: client, Context: ctx})
}

// busyAsError keeps passing faults apart from refusals, which the library's providers report alike.
type busyAsError struct{ next http.RoundTripper }

func (t busyAsError) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil && (response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests) {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%w: %s", errBusy, response.Status)
	}
	return response, err
}
