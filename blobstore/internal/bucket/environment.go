package bucket

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// environment is where the bucket is, from Nimbo's settings and, where those are silent, from AWS's variables and files.
type environment struct {
	// region is empty if the bucket has to be asked, and endpoint if it is Amazon's for the region.
	region, endpoint, caFile setting
	// fips and dualStack choose among Amazon's endpoints.
	fips, dualStack bool
	// checksumsWhenRequired rules CRC32C out.
	checksumsWhenRequired bool
}

// setting is a value and, for messages, the name of the setting, variable or profile that gave it.
type setting struct{ value, origin string }

var regionPattern = regexp.MustCompile(`^[\w.-]*$`)

// loadEnvironment makes no network call and runs no process.
func loadEnvironment(config Config) (environment, *keychain, error) {
	log := cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	variables, err := awsconfig.NewEnvConfig()
	if err != nil {
		return environment{}, nil, misconfigured("%w", err)
	}
	// A faulty profile is an error only if and when its credentials are needed.
	shared, err := readProfile(variables)
	if err != nil {
		log.Warn("ignoring the settings of an AWS profile", "profile", shared.String(), "error", err)
	}

	checksums := cmp.Or(variables.RequestChecksumCalculation, shared.RequestChecksumCalculation)
	env := environment{
		region: firstSet(
			setting{config.Region, "nimbo.s3.region"},
			fromVariable("AWS_REGION"),
			fromVariable("AWS_DEFAULT_REGION"),
			shared.setting(shared.Region),
		),
		endpoint: firstSet(setting{config.Endpoint, "nimbo.s3.endpoint"}, configuredEndpoint(variables, shared)),
		caFile: firstSet(
			setting{config.CAFile, "nimbo.s3.ca.file"},
			fromVariable("AWS_CA_BUNDLE"),
			shared.setting(shared.CustomCABundle),
		),
		fips:                  cmp.Or(variables.UseFIPSEndpoint, shared.UseFIPSEndpoint) == aws.FIPSEndpointStateEnabled,
		dualStack:             cmp.Or(variables.UseDualStackEndpoint, shared.UseDualStackEndpoint) == aws.DualStackEndpointStateEnabled,
		checksumsWhenRequired: checksums == aws.RequestChecksumCalculationWhenRequired,
	}
	if !regionPattern.MatchString(env.region.value) {
		return environment{}, nil, misconfigured("the region %q from %s is not a name such as us-east-1", env.region.value, env.region.origin)
	}
	return env, &keychain{chain: credentialChain{env, variables}, log: log}, nil
}

func fromVariable(name string) setting { return setting{os.Getenv(name), name} }

// firstSet returns the first choice with a value. If there is none, the origin is the first choice's: the one to set.
func firstSet(choices ...setting) setting {
	for _, choice := range choices {
		if choice.value != "" {
			return choice
		}
	}
	return choices[0]
}

// configuredEndpoint returns the endpoint that AWS's SDKs would use for S3 in place of Amazon's.
func configuredEndpoint(variables awsconfig.EnvConfig, shared profile) setting {
	if aws.ToBool(cmp.Or(variables.IgnoreConfiguredEndpoints, shared.IgnoreConfiguredEndpoints)) {
		return setting{}
	}
	return firstSet(
		fromVariable("AWS_ENDPOINT_URL_S3"),
		fromVariable("AWS_ENDPOINT_URL"),
		shared.setting(shared.Services.ServiceValues["s3"]["endpoint_url"]),
		shared.setting(shared.BaseEndpoint),
	)
}

// amazonEndpoint returns the URL of Amazon's S3 in a region.
func (e environment) amazonEndpoint(region string) (string, error) {
	if region == "" || region == "aws-global" {
		region = defaultRegion
	}
	// S3 and STS share each partition's domain, which the resolver finds even for a region that it does not list.
	resolved, err := sts.NewDefaultEndpointResolverV2().ResolveEndpoint(context.Background(), sts.EndpointParameters{Region: &region})
	domain, found := strings.CutPrefix(resolved.URI.Host, "sts."+region+".")
	if err != nil || !found {
		return "", misconfigured("Amazon has no endpoint for the region %q; set nimbo.s3.region or nimbo.s3.endpoint", region)
	}
	service := "s3"
	if e.fips {
		if strings.HasSuffix(domain, ".cn") {
			return "", misconfigured("AWS_USE_FIPS_ENDPOINT or use_fips_endpoint is set, but S3 has no FIPS endpoint in %s", region)
		}
		service += "-fips"
	}
	if e.dualStack {
		service += ".dualstack"
	}
	return "https://" + service + "." + region + "." + domain, nil
}
