package bucket

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// clearAWS removes every source of credentials, and points the default addresses at a closed loopback port.
func clearAWS(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	closed := fmt.Sprint("http://127.0.0.1:", testbed.FreePort(t))
	t.Setenv("HOME", t.TempDir())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", closed)
	t.Setenv("AWS_ENDPOINT_URL_STS", closed)
}

func setFile(t *testing.T, variable, content string) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	t.Setenv(variable, path)
}

// echoBucket serves as every object the "key/region/token" that its request was signed with.
func echoBucket(t *testing.T) Bucket {
	endpoint := mock(t, func(w http.ResponseWriter, r *http.Request) {
		_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		switch scope := strings.Split(credential, "/"); {
		case len(scope) < 3:
			t.Error("the request is anonymous")
		case scope[0] == "revoked":
			http.Error(w, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
		case r.URL.Query().Has("location"):
			_, _ = fmt.Fprint(w, "<LocationConstraint>asked</LocationConstraint>")
		default:
			serveObject(w, r, scope[0]+"/"+scope[2]+"/"+r.Header.Get("X-Amz-Security-Token"))
		}
	})
	return open(t, Config{URL: "s3://bucket", Endpoint: endpoint})
}

func signer(t *testing.T, b Bucket) string {
	t.Helper()
	data, err := ReadAll(t.Context(), b, "a")
	must(t, err)
	return string(data)
}

func wantSigner(t *testing.T, b Bucket, want string) {
	t.Helper()
	if got := signer(t, b); got != want {
		t.Errorf("signed as %q, want %q", got, want)
	}
}

func wantProbeError(t *testing.T, target error, words ...string) {
	t.Helper()
	_, err := ReadAll(t.Context(), echoBucket(t), "format.json")
	wantError(t, err, target, words...)
	if strings.Contains(fmt.Sprint(err), "hunter2") {
		t.Errorf("%q shows a secret", err)
	}
}

func writeRole(w http.ResponseWriter, key string, life time.Duration) {
	_, _ = fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"s","Token":"t","Expiration":%q}`,
		key, time.Now().Add(life).Format(time.RFC3339Nano))
}

func TestNoCredentials(t *testing.T) {
	clearAWS(t)
	wantProbeError(t, ErrMisconfigured, "AWS_ACCESS_KEY_ID", ".aws/credentials", "AWS_WEB_IDENTITY_TOKEN_FILE",
		"AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_EC2_METADATA_DISABLED")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "")
	wantProbeError(t, ErrMisconfigured, "found no S3 credentials", "127.0.0.1")
	t.Setenv("AWS_ACCESS_KEY_ID", "half")
	wantProbeError(t, ErrMisconfigured, "the environment", "lack")
}

func TestSharedFiles(t *testing.T) {
	clearAWS(t)
	const secrets = "[default]\r\naws_access_key_id = plain\r\naws_secret_access_key = s\r\n" +
		"[prod]\r\naws_access_key_id=prod\r\naws_secret_access_key=s\r\naws_session_token=t\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(secrets)
	must(t, err)
	for _, content := range []string{secrets, "\ufeff" + secrets, utf16} {
		setFile(t, "AWS_SHARED_CREDENTIALS_FILE", content)
		wantSigner(t, echoBucket(t), "plain/asked/")
	}

	setFile(t, "OUTPUT", `{"Version":1,"AccessKeyId":"process","SecretAccessKey":"s"}`)
	setFile(t, "AWS_CONFIG_FILE", "[profile prod]\nregion = eu-west-1\ns3 =\n  region = nested\n"+
		"[profile role]\nrole_arn = arn\n[profile process]\ncredential_process = cat "+os.Getenv("OUTPUT")+"\n")
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", secrets)
	for profile, want := range map[string]string{"prod": "prod/eu-west-1/t", "process": "process/asked/"} {
		t.Setenv("AWS_PROFILE", profile)
		wantSigner(t, echoBucket(t), want)
	}
	for profile, cause := range map[string]string{"role": "role_arn", "typo": "AWS_PROFILE"} {
		t.Setenv("AWS_PROFILE", profile)
		wantProbeError(t, ErrMisconfigured, profile, cause)
	}
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[default]\nhunter2\n")
	wantProbeError(t, ErrMisconfigured, "key = value")

	t.Setenv("AWS_ACCESS_KEY_ID", "env\n")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "s")
	t.Setenv("AWS_DEFAULT_REGION", "ap-south-1")
	wantSigner(t, echoBucket(t), "env/ap-south-1/")
}

func TestWebIdentity(t *testing.T) {
	clearAWS(t)
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "jwt")
	t.Setenv("AWS_ROLE_ARN", "arn")
	wantProbeError(t, ErrUnavailable, "web identity")

	t.Setenv("AWS_ENDPOINT_URL_STS", mock(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("WebIdentityToken") != "jwt" || r.FormValue("RoleArn") != "arn" {
			http.Error(w, "<Error><Code>AccessDenied</Code><Message>not your role</Message></Error>", http.StatusForbidden)
			return
		}
		_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
			<AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>web</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
			<SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleWithWebIdentityResult>
			</AssumeRoleWithWebIdentityResponse>`, time.Now().Add(time.Hour).Format(time.RFC3339))
	}))
	wantSigner(t, echoBucket(t), "web/asked/t")
	t.Setenv("AWS_ROLE_ARN", "other")
	wantProbeError(t, ErrMisconfigured, "web identity", "not your role")
}

func TestInstanceRole(t *testing.T) {
	clearAWS(t)
	var requests atomic.Int32
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		switch {
		case r.URL.Path == "/latest/api/token":
			_, _ = fmt.Fprint(w, "session")
		case r.Header.Get("X-Aws-Ec2-Metadata-Token") != "session":
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, "/nimbus"):
			writeRole(w, "instance", time.Hour)
		default:
			_, _ = fmt.Fprint(w, "nimbus")
		}
	})+"/")
	wantProbeError(t, ErrMisconfigured, "AWS_EC2_METADATA_DISABLED")
	if requests.Load() != 0 {
		t.Error("asked the metadata service although it is turned off")
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
	wantSigner(t, echoBucket(t), "instance/asked/t")
}

func TestContainerRoleIsRenewed(t *testing.T) {
	clearAWS(t)
	var key atomic.Value
	var fetches atomic.Int32
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", mock(t, func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		if key := key.Load().(string); key == "" {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			writeRole(w, key, time.Hour)
		}
	}))
	key.Store("")
	wantProbeError(t, ErrUnavailable, "container role", "503")

	b := echoBucket(t).(*s3)
	age := func(by time.Duration) {
		<-b.keys.fetches.DoChan("", func() (any, error) { return nil, nil }) // waits for a running fetch
		b.keys.mu.Lock()
		defer b.keys.mu.Unlock()
		b.keys.renewAt, b.keys.value.Expiration = b.keys.renewAt.Add(-by), b.keys.value.Expiration.Add(-by)
	}
	key.Store("first")
	fetches.Store(0)
	wantSigner(t, b, "first/asked/t")
	wantSigner(t, b, "first/asked/t")
	if fetches.Load() != 1 {
		t.Errorf("fetched fresh credentials %d times", fetches.Load())
	}

	key.Store("")
	age(40 * time.Minute)
	wantSigner(t, b, "first/asked/t") // they outlast a failed renewal

	key.Store("second")
	age(time.Minute)
	testbed.Eventually(t, 10*time.Second, "early renewal", func() bool { return signer(t, b) == "second/asked/t" })

	key.Store("third")
	age(2 * time.Hour)
	wantSigner(t, b, "third/asked/t")

	key.Store("revoked")
	age(2 * time.Hour)
	_, err := ReadAll(t.Context(), b, "a")
	wantError(t, err, ErrMisconfigured, "container role", "ExpiredToken")
	key.Store("fourth")
	wantSigner(t, b, "fourth/asked/t")
}
