package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// The names of the sources other than a profile.
const (
	environmentKeys = "the environment (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY)"
	webIdentity     = "web identity (AWS_WEB_IDENTITY_TOKEN_FILE)"
	containerRole   = "the container role (AWS_CONTAINER_CREDENTIALS_RELATIVE_URI, AWS_CONTAINER_CREDENTIALS_FULL_URI)"
	instanceRole    = "the instance role"
)

// source is one place that has credentials. Each call of retrieve asks it anew.
type source struct {
	name     string
	retrieve func(context.Context) (aws.Credentials, error)
}

// fetch returns credentials that can sign, or a classified error.
func (s source) fetch(ctx context.Context) (aws.Credentials, error) {
	value, err := s.retrieve(ctx)
	if err != nil {
		return aws.Credentials{}, classifyFetch(ctx, s.name, err)
	} else if !value.HasKeys() {
		return aws.Credentials{}, misconfigured("the S3 credentials from %s lack the access key or the secret key", s.name)
	}
	return value, nil
}

// credentialChain finds credentials with AWS's SDK, and names their source.
type credentialChain struct {
	env       environment
	variables awsconfig.EnvConfig
}

// find returns the first source that is set up, and its credentials. If that source fails, no other is tried.
func (c credentialChain) find(ctx context.Context) (source, aws.Credentials, error) {
	found, shared, err := c.choose()
	if err != nil {
		return source{}, aws.Credentials{}, err
	}
	if found.name != instanceRole {
		value, err := found.fetch(ctx)
		return found, value, err
	}

	// Most machines have no metadata service, so only one that answers is taken for a source.
	value, err := found.retrieve(ctx)
	if err == nil && value.HasKeys() {
		return found, value, nil
	} else if serviceBusy(err) {
		return source{}, aws.Credentials{}, classifyFetch(ctx, found.name, err)
	}
	reason := fetchFailure(cmp.Or(err, errors.New("it gave no keys")))
	looked := []string{environmentKeys, webIdentity, shared.String() + shared.unreadable(), containerRole, instanceRole}
	return source{}, aws.Credentials{}, misconfigured("found no S3 credentials; looked in %s (%s)", strings.Join(looked, "; "), reason)
}

// choose follows the SDK's order. It asks no source, and reads no file if the environment has keys.
func (c credentialChain) choose() (source, profile, error) {
	if keys := keysInEnvironment(); keys.AccessKeyID != "" || keys.SecretAccessKey != "" {
		return source{environmentKeys, func(context.Context) (aws.Credentials, error) { return keys, nil }}, profile{}, nil
	}
	shared, err := readProfile(c.variables)
	var found source
	switch {
	case err != nil:
		return found, shared, misconfigured("get S3 credentials from %s: %w", shared, err)
	case c.variables.WebIdentityTokenFilePath != "" && c.variables.RoleARN == "":
		found = source{webIdentity, c.fromTokenAlone(shared)}
	case c.variables.WebIdentityTokenFilePath != "":
		found = source{webIdentity, c.fromSDK(shared)}
	case shared.givesCredentials():
		found = source{shared.String(), c.fromProfile}
	case c.variables.ContainerCredentialsRelativePath != "", c.variables.ContainerCredentialsEndpoint != "":
		found = source{containerRole, c.fromSDK(shared)}
	default:
		found = source{instanceRole, c.fromInstance(shared)}
	}
	return found, shared, nil
}

// keysInEnvironment, unlike the SDK, returns half a pair, so that it is reported and not passed over.
func keysInEnvironment() aws.Credentials {
	// A secret that was made from a file often keeps its line ending.
	get := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	return aws.Credentials{
		AccessKeyID:     cmp.Or(get("AWS_ACCESS_KEY_ID"), get("AWS_ACCESS_KEY")),
		SecretAccessKey: cmp.Or(get("AWS_SECRET_ACCESS_KEY"), get("AWS_SECRET_KEY")),
		SessionToken:    get("AWS_SESSION_TOKEN"),
	}
}

// fromProfile reads the files again, since they may have been replaced.
func (c credentialChain) fromProfile(ctx context.Context) (aws.Credentials, error) {
	shared, err := readProfile(c.variables)
	if err != nil {
		return aws.Credentials{}, err
	} else if !shared.givesCredentials() {
		return aws.Credentials{}, fmt.Errorf("the profile no longer gives any%s", shared.unreadable())
	}
	return c.fromSDK(shared)(ctx)
}

// fromSDK keeps the SDK's provider, so that a profile written later cannot take its place.
func (c credentialChain) fromSDK(shared profile) func(context.Context) (aws.Credentials, error) {
	var provider aws.CredentialsProvider
	return func(ctx context.Context) (aws.Credentials, error) {
		if provider == nil {
			config, err := c.loadSDK(ctx, shared)
			if err != nil {
				return aws.Credentials{}, err
			}
			provider = config.Credentials
		}
		if cache, ok := provider.(*aws.CredentialsCache); ok {
			cache.Invalidate() // the keychain decides when to renew
		}
		return provider.Retrieve(ctx)
	}
}

// fromTokenAlone asks for no role, which the SDK's chain insists on. MinIO's STS takes the policy from the token.
func (c credentialChain) fromTokenAlone(shared profile) func(context.Context) (aws.Credentials, error) {
	return func(ctx context.Context) (aws.Credentials, error) {
		config, err := c.loadSDK(ctx, shared, awsconfig.WithCredentialsProvider(aws.AnonymousCredentials{}))
		if err != nil {
			return aws.Credentials{}, err
		}
		token := stscreds.IdentityTokenFile(c.variables.WebIdentityTokenFilePath)
		return stscreds.NewWebIdentityRoleProvider(sts.NewFromConfig(config), "", token).Retrieve(ctx)
	}
}

// fromInstance uses a new client each time, because after one network fault a client stops asking for session tokens.
func (c credentialChain) fromInstance(shared profile) func(context.Context) (aws.Credentials, error) {
	return func(ctx context.Context) (aws.Credentials, error) {
		if c.variables.EC2IMDSClientEnableState == imds.ClientDisabled {
			return aws.Credentials{}, errors.New("turned off by AWS_EC2_METADATA_DISABLED")
		}
		return ec2rolecreds.New(c.useMetadataClient(shared)).Retrieve(ctx)
	}
}
