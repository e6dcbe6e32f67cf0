package bucket

import (
	"strings"
	"testing"
)

func TestEnvironmentPrecedence(t *testing.T) {
	clearAWS(t)
	const own = "[default]\nregion = profile\n  hunter2\nendpoint_url = profile\nca_bundle = profile\nuse_fips_endpoint = true\n" +
		"use_dualstack_endpoint = true\nrequest_checksum_calculation = when_required\n"
	var config Config
	want := func(region, endpoint, caFile string, switches bool) {
		t.Helper()
		env, _, err := loadEnvironment(config)
		must(t, err)
		for got, value := range map[*setting]string{&env.region: region, &env.endpoint: endpoint, &env.caFile: caFile} {
			// Each value is the start of its origin.
			if got.value != value || !strings.HasPrefix(got.origin, value) {
				t.Errorf("got %q, want %q", *got, value)
			}
		}
		if env.fips != switches || env.dualStack != switches || env.checksumsWhenRequired != switches {
			t.Errorf("got %+v, want each switch %v", env, switches)
		}
	}
	set := func(names ...string) {
		for _, name := range names {
			t.Setenv(name, name)
		}
	}
	want("", "", "", false)
	setFile(t, "AWS_CONFIG_FILE", own)
	want("profile", "profile", "profile", true)
	setFile(t, "AWS_CONFIG_FILE", own+"services = mine\r\n[services mine]\r\ns3 =\r\n  endpoint_url = prof\r\n")
	want("profile", "prof", "profile", true)

	set("AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE")
	t.Setenv("AWS_USE_FIPS_ENDPOINT", "false")
	t.Setenv("AWS_USE_DUALSTACK_ENDPOINT", "false")
	t.Setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
	want("AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE", false)
	set("AWS_REGION", "AWS_ENDPOINT_URL_S3")
	want("AWS_REGION", "AWS_ENDPOINT_URL_S3", "AWS_CA_BUNDLE", false)
	t.Setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
	want("AWS_REGION", "", "AWS_CA_BUNDLE", false)
	config = Config{Region: "nimbo.s3.region", Endpoint: "nimbo.s3.endpoint", CAFile: "nimbo.s3.ca.file"}
	want(config.Region, config.Endpoint, config.CAFile, false)

	t.Setenv("AWS_USE_FIPS_ENDPOINT", "maybe")
	_, _, err := loadEnvironment(config)
	wantError(t, err, ErrMisconfigured, "AWS_USE_FIPS_ENDPOINT")
}

func TestAmazonEndpoint(t *testing.T) {
	for _, c := range []struct {
		env          environment
		region, host string
	}{
		{environment{}, "us-east-1", "s3.us-east-1.amazonaws.com"},
		{environment{}, "xx-future-9", "s3.xx-future-9.amazonaws.com"},
		{environment{}, "cn-future-9", "s3.cn-future-9.amazonaws.com.cn"},
		{environment{}, "us-iso-east-1", "s3.us-iso-east-1.c2s.ic.gov"},
		{environment{}, "eusc-de-east-1", "s3.eusc-de-east-1.amazonaws.eu"},
		{environment{dualStack: true}, "cn-north-1", "s3.dualstack.cn-north-1.amazonaws.com.cn"},
		{environment{fips: true}, "us-gov-west-1", "s3-fips.us-gov-west-1.amazonaws.com"},
		{environment{fips: true, dualStack: true}, "us-east-2", "s3-fips.dualstack.us-east-2.amazonaws.com"},
	} {
		if got, err := c.env.amazonEndpoint(c.region); err != nil || got != "https://"+c.host {
			t.Errorf("got %q, %v, want %s", got, err, c.host)
		}
	}
	_, err := environment{fips: true}.amazonEndpoint("cn-north-1")
	wantError(t, err, ErrMisconfigured, "AWS_USE_FIPS_ENDPOINT")
}

func BenchmarkLoadEnvironment(b *testing.B) {
	b.Setenv("HOME", b.TempDir())
	b.Setenv("AWS_ACCESS_KEY_ID", "id")
	b.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	for b.Loop() {
		_, keys, err := loadEnvironment(Config{})
		must(b, err)
		must(b, keys.ensure(b.Context()))
	}
}
