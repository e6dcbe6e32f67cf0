package bucket

import "strings"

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

// loadEnvironment makes no network call.
func loadEnvironment(config Config) (environment, *keychain, error) {
	region, origin, err := findRegion(config.Region)
	_, origin, _ = strings.Cut(origin, ", from ")
	return environment{
		region:   setting{region, origin},
		endpoint: setting{config.Endpoint, "nimbo.s3.endpoint"},
		caFile:   setting{config.CAFile, "nimbo.s3.ca.file"},
	}, newKeychain(region), err
}

// amazonEndpoint returns the URL of Amazon's S3 in a region.
func (e environment) amazonEndpoint(region string) (string, error) {
	return "https://s3." + region + ".amazonaws.com", nil
}

// accessKey is what a request is signed with.
type accessKey struct{ id, secret, token string }

// current must follow a successful ensure.
func (k *keychain) current() accessKey {
	value, _ := k.Retrieve()
	return accessKey{value.AccessKeyID, value.SecretAccessKey, value.SessionToken}
}
