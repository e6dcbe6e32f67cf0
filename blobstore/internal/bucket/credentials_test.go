package bucket

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"golang.org/x/text/encoding/unicode"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// guarded holds the local address of each connection that dialSource has made.
var guarded sync.Map

// Whatever a test sets or forgets, and even after it ends, no source of credentials is dialled outside loopback.
func init() {
	dialSource = func(dialer *net.Dialer, ctx context.Context, network, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		if host != "127.0.0.1" && !strings.EqualFold(host, "localhost") {
			return nil, fmt.Errorf("a test may not dial %s", address)
		}
		conn, err := dialer.DialContext(ctx, network, "127.0.0.1:"+port)
		if err == nil {
			guarded.Store(conn.LocalAddr().String(), true)
		}
		return conn, err
	}
}

// clearAWS removes every source of credentials and every proxy, and points the services at a closed loopback port.
func clearAWS(t *testing.T) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "AWS_") || strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			t.Setenv(name, "")
			must(t, os.Unsetenv(name))
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	closed := fmt.Sprint("http://127.0.0.1:", testbed.FreePort(t))
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", closed)
	for _, service := range []string{"STS", "SSO", "SSO_OIDC", "SIGNIN"} {
		t.Setenv("AWS_ENDPOINT_URL_"+service, closed)
	}
}

func setFile(t *testing.T, variable, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	t.Setenv(variable, path)
	return path
}

func newKeys(t *testing.T, config Config) *keychain {
	t.Helper()
	_, keys, err := loadEnvironment(config)
	must(t, err)
	t.Cleanup(func() {
		// This fetch never ends, so no renewal runs in a later test's environment.
		for idle := make(chan struct{}); ; {
			select {
			case <-idle:
				return
			case <-keys.fetches.DoChan("", func() (any, error) { close(idle); select {} }):
			}
		}
	})
	return keys
}

func wantKey(t *testing.T, keys *keychain, id string) {
	t.Helper()
	must(t, keys.ensure(t.Context()))
	if got := keys.current(); got.id != id || got.secret != "hunter2" {
		t.Errorf("got %+v from %s, want the key %q", got, keys.origin(), id)
	}
}

func wantNoKey(t *testing.T, keys *keychain, target error, words ...string) {
	t.Helper()
	err := keys.ensure(t.Context())
	wantError(t, err, target, words...)
	if strings.Contains(fmt.Sprint(err), "hunter2") {
		t.Errorf("%q shows a secret", err)
	}
}

func profileKeys(section, id string) string {
	return fmt.Sprintf("[%s]\naws_access_key_id = %s\naws_secret_access_key = hunter2\n", section, id)
}

// issuer plays STS, SSO, the container's agent and the metadata service. Its keys are named "<kind>-<generation>".
type issuer struct {
	t          *testing.T
	url        string
	generation atomic.Int32
	life       atomic.Int64
	requests   atomic.Int32
	fault      atomic.Pointer[issuerFault]
}

type issuerFault struct {
	status int
	code   string
}

func newIssuer(t *testing.T) *issuer {
	clearAWS(t)
	i := &issuer{t: t}
	i.life.Store(int64(time.Hour))
	i.url = mock(t, i.ServeHTTP)
	for _, service := range []string{"STS", "SSO", "SSO_OIDC"} {
		t.Setenv("AWS_ENDPOINT_URL_"+service, i.url)
	}
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", i.url+"/")
	return i
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.requests.Add(1)
	if _, ok := guarded.Load(r.RemoteAddr); !ok {
		i.t.Errorf("%s was not dialled by dialSource", r.URL)
	}
	if fault := i.fault.Load(); fault != nil {
		http.Error(w, "<ErrorResponse><Error><Code>"+fault.code+"</Code><Message>said so</Message></Error></ErrorResponse>", fault.status)
		return
	}
	expires := time.Now().Add(time.Duration(i.life.Load())).UTC()
	id := func(kind string) string { return fmt.Sprint(kind, "-", i.generation.Load()) }
	role := func(kind string) {
		_, _ = fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"hunter2","Token":"t","Expiration":%q}`,
			id(kind), expires.Format(time.RFC3339Nano))
	}
	assumed := func(kind string) {
		_, _ = fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId>
			<SecretAccessKey>hunter2</SecretAccessKey><SessionToken>t</SessionToken><Expiration>%s</Expiration>
			</Credentials></%[1]sResult></%[1]sResponse>`, r.FormValue("Action"), id(kind), expires.Format(time.RFC3339Nano))
	}
	_, signer, signed := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	switch path := r.URL.Path; {
	case r.FormValue("RoleArn") == "arn:web" && r.FormValue("WebIdentityToken") == "jwt":
		assumed("web")
	case r.FormValue("RoleArn") == "" && r.FormValue("WebIdentityToken") == "jwt":
		assumed("token")
	case r.FormValue("RoleArn") == "arn:role" && signed:
		assumed("role-of-" + signer[:strings.IndexAny(signer, "-/")])
	case path == "/token":
		_, _ = fmt.Fprint(w, `{"accessToken":"bearer","expiresIn":3600}`)
	case path == "/federation/credentials" && r.Header.Get("X-Amz-Sso_bearer_token") == "bearer":
		_, _ = fmt.Fprintf(w, `{"roleCredentials":{"accessKeyId":%q,"secretAccessKey":"hunter2","sessionToken":"t","expiration":%d}}`,
			id("sso"), expires.UnixMilli())
	case path == "/container":
		role("container" + r.Header.Get("Authorization"))
	case path == "/latest/api/token":
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		_, _ = fmt.Fprint(w, "session")
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != "session":
		w.WriteHeader(http.StatusUnauthorized)
	case strings.HasSuffix(path, "/nimbus"):
		role("instance")
	default:
		_, _ = fmt.Fprint(w, "nimbus")
	}
}

func useWebIdentity(t *testing.T, _ *issuer) {
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "jwt")
	t.Setenv("AWS_ROLE_ARN", "arn:web")
}

func useContainer(t *testing.T, i *issuer) {
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", i.url+"/container")
}

func useInstance(t *testing.T, _ *issuer) { t.Setenv("AWS_EC2_METADATA_DISABLED", "false") }

func cacheSSOToken(t *testing.T, key, token string) {
	path, err := ssocreds.StandardCachedTokenFilepath(key)
	must(t, err)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(token), 0o600))
}

func TestEachSourceIsRenewed(t *testing.T) {
	const role = "[default]\nrole_arn = arn:role\n"
	const sso = "[default]\nsso_account_id = 1\nsso_role_name = nimbus\n"
	const portal = "sso_region = eu-west-1\nsso_start_url = https://portal.invalid\n"
	for name, c := range map[string]struct {
		kind, origin, config string
		setUp                func(*testing.T, *issuer)
	}{
		"web identity before a profile's keys": {"web", webIdentity, profileKeys("default", "plain"), useWebIdentity},
		"instance":                             {"instance", instanceRole, "", useInstance},
		"container":                            {"container", containerRole, "[default]\ndefaults_mode = auto\n", useContainer},
		"web identity without a role": {"token", webIdentity, "", func(t *testing.T, _ *issuer) {
			setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "jwt")
		}},
		"container with a token": {"containerA", containerRole, "", func(t *testing.T, i *issuer) {
			useContainer(t, i)
			t.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "A")
		}},
		"container with a token file": {"containerB", containerRole, "", func(t *testing.T, i *issuer) {
			useContainer(t, i)
			setFile(t, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "B")
		}},
		"container beside unreadable files": {"container", containerRole, "", func(t *testing.T, i *issuer) {
			useContainer(t, i)
			t.Setenv("AWS_CONFIG_FILE", t.TempDir())
			must(t, os.Symlink(".aws", filepath.Join(os.Getenv("HOME"), ".aws")))
		}},
		"role from a profile":   {"role-of-base", "profile", role + "source_profile = base\n" + profileKeys("profile base", "base"), nil},
		"role from a container": {"role-of-container", "profile", role + "credential_source = EcsContainer\n", useContainer},
		"role from an instance": {"role-of-instance", "profile", role + "credential_source = Ec2InstanceMetadata\n", useInstance},
		"role from a token file": {"web", "profile", "", func(t *testing.T, _ *issuer) {
			setFile(t, "AWS_CONFIG_FILE", "[default]\nrole_arn = arn:web\nweb_identity_token_file = "+setFile(t, "TOKEN", "jwt"))
		}},
		"legacy SSO": {"sso", "profile", sso + portal, func(t *testing.T, _ *issuer) {
			cacheSSOToken(t, "https://portal.invalid", `{"accessToken":"bearer","expiresAt":"2999-01-01T00:00:00Z"}`)
		}},
		"SSO session with a stale token": {"sso", "profile", sso + "sso_session = work\n[sso-session work]\n" + portal, func(t *testing.T, _ *issuer) {
			cacheSSOToken(t, "work", `{"accessToken":"old","expiresAt":"2001-01-01T00:00:00Z","refreshToken":"r","clientId":"c","clientSecret":"s"}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			i := newIssuer(t)
			i.life.Store(int64(400 * time.Millisecond))
			setFile(t, "AWS_CONFIG_FILE", c.config)
			if c.setUp != nil {
				c.setUp(t, i)
			}
			keys := newKeys(t, Config{})
			if i.requests.Load() != 0 {
				t.Error("a source was asked before credentials were needed")
			}
			wantKey(t, keys, c.kind+"-0")
			if !strings.HasPrefix(keys.origin(), c.origin) || keys.current().token != "t" {
				t.Errorf("got %+v from %s", keys.current(), keys.origin())
			}
			i.generation.Add(1)
			testbed.Eventually(t, 30*time.Second, "a renewal that no request asks for", func() bool { return keys.current().id == c.kind+"-1" })
		})
	}
}

// The relative URI is on a fixed address, so it is chosen and never asked.
func TestRelativeContainerURIIsChosen(t *testing.T) {
	clearAWS(t)
	keys := newKeys(t, Config{})
	keys.chain.variables.ContainerCredentialsRelativePath = "/v2/credentials"
	found, _, err := keys.chain.choose()
	if err != nil || found.name != containerRole {
		t.Errorf("chose %q, %v", found.name, err)
	}
}

func TestNoCredentials(t *testing.T) {
	clearAWS(t)
	must(t, os.MkdirAll(filepath.Join(os.Getenv("HOME"), ".aws", "credentials"), 0o700))
	wantNoKey(t, newKeys(t, Config{}), ErrMisconfigured, "AWS_ACCESS_KEY_ID", ".aws/credentials: is a directory",
		"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_EC2_METADATA_DISABLED")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "")
	wantNoKey(t, newKeys(t, Config{}), ErrMisconfigured, "found no S3 credentials", "127.0.0.1")
	t.Setenv("AWS_ACCESS_KEY_ID", "half")
	wantNoKey(t, newKeys(t, Config{}), ErrMisconfigured, "the environment", "lack")
}

func TestKeysInTheEnvironment(t *testing.T) {
	useWebIdentity(t, newIssuer(t))
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[default]\naws_access_key_id = half\n[")
	t.Setenv("AWS_ACCESS_KEY", "old")
	t.Setenv("AWS_SECRET_KEY", "hunter2\r\n")
	wantKey(t, newKeys(t, Config{}), "old")
	t.Setenv("AWS_ACCESS_KEY_ID", "new\n")
	t.Setenv("AWS_PROFILE", "typo")
	wantKey(t, newKeys(t, Config{}), "new")
}

func TestSharedFileForms(t *testing.T) {
	clearAWS(t)
	t.Setenv("AWS_PROFILE", "prod")
	text := strings.ReplaceAll(profileKeys("prod", "prod")+profileKeys("default", "plain"), "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	must(t, err)
	for _, variable := range []string{"AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"} {
		for _, content := range []string{text, "\ufeff" + text, utf16, "\ufeff" + strings.Repeat("# more than a pipe holds\n", 5000) + text} {
			setFile(t, variable, content)
			wantKey(t, newKeys(t, Config{}), "prod")
		}
		t.Setenv(variable, "")
	}
}

func TestFaultyProfiles(t *testing.T) {
	clearAWS(t)
	for content, cause := range map[string]string{
		profileKeys("default", ""):                                    "lacks the access key",
		"[default]\nhunter2\n":                                        "found no S3 credentials",
		"[default]\naws_secret_access_key = hunter2\n":                "lacks the access key",
		"[default]\nretry_mode = x\n  hunter2\n":                      "retry_mode",
		"[default]\nrole_arn = arn\nsource_profile = typo\n":          "typo",
		"[default]\ncredential_process = echo hunter2\n":              "did not print JSON",
		"[default]\ncredential_process = echo hunter2 && exit 3\n":    "exit status 3",
		"[default]\nsso_account_id = 1\nsso_role_name = incomplete\n": "sso_start_url",
	} {
		setFile(t, "AWS_CONFIG_FILE", content)
		wantNoKey(t, newKeys(t, Config{}), ErrMisconfigured, `profile "default"`, cause)
	}
	t.Setenv("AWS_PROFILE", "typo")
	wantNoKey(t, newKeys(t, Config{}), ErrMisconfigured, "typo", "AWS_PROFILE")
}

func TestCredentialProcess(t *testing.T) {
	clearAWS(t)
	dir := t.TempDir()
	const script = "#!/bin/sh\n" + `printf '{"Version":1,"AccessKeyId":"%s","SecretAccessKey":"hunter2"}' "$GENERATION:$1"`
	for _, name := range []string{"tool", "my tool"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o700))
	}
	for command, argument := range map[string]string{
		`DIR/tool`: "", `DIR/tool "a b"`: "a b", `"DIR/tool a"`: "a", `"DIR/my tool"`: "", `"DIR/my tool" a`: "a", `"DIR/my tool" "a b"`: "a b",
	} {
		setFile(t, "AWS_CONFIG_FILE", "[default]\ncredential_process = "+strings.ReplaceAll(command, "DIR", dir)+"\n")
		keys := newKeys(t, Config{})
		for _, generation := range []string{"0", "1"} {
			t.Setenv("GENERATION", generation)
			keys.expire()
			wantKey(t, keys, generation+":"+argument)
		}
	}
}

func TestFaultsOfASource(t *testing.T) {
	i := newIssuer(t)
	useInstance(t, i)
	i.fault.Store(&issuerFault{http.StatusServiceUnavailable, ""})
	wantNoKey(t, newKeys(t, Config{}), ErrUnavailable, instanceRole, "503")
	useContainer(t, i)
	wantNoKey(t, newKeys(t, Config{}), ErrUnavailable, containerRole, "503")

	useWebIdentity(t, i)
	keys := newKeys(t, Config{})
	for fault, want := range map[issuerFault]error{
		{400, "Throttling"}: ErrUnavailable, {400, "IDPCommunicationError"}: ErrUnavailable, {500, "InternalFailure"}: ErrUnavailable,
		{403, "AccessDenied"}: ErrMisconfigured, {400, "ExpiredTokenException"}: ErrMisconfigured,
	} {
		i.fault.Store(&fault)
		wantNoKey(t, keys, want, webIdentity, fault.code, "said so")
	}
	i.fault.Store(nil)
	wantKey(t, keys, "web-0")

	clearAWS(t)
	useWebIdentity(t, i)
	wantNoKey(t, newKeys(t, Config{}), ErrUnavailable, webIdentity, "refused")
	must(t, os.Remove(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE")))
	wantNoKey(t, newKeys(t, Config{}), ErrMisconfigured, webIdentity, "no such file")
}

func TestSTSTrustsThePrivateAuthority(t *testing.T) {
	i := newIssuer(t)
	useWebIdentity(t, i)
	server := httptest.NewUnstartedServer(i)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	t.Setenv("AWS_ENDPOINT_URL_STS", server.URL)
	wantNoKey(t, newKeys(t, Config{}), ErrMisconfigured, "AWS_CA_BUNDLE")

	file := setFile(t, "AWS_CA_BUNDLE", "\ufeff"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	wantKey(t, newKeys(t, Config{}), "web-0")
	t.Setenv("AWS_CA_BUNDLE", file+".missing")
	wantKey(t, newKeys(t, Config{CAFile: file}), "web-0")
}

func TestOnlyRemoteSourcesUseTheProxy(t *testing.T) {
	i := newIssuer(t)
	// Go exempts "localhost" from proxies, but only in lower case.
	i.url = strings.Replace(i.url, "127.0.0.1", "LOCALHOST", 1)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", i.url)
	t.Setenv("AWS_ENDPOINT_URL_STS", i.url)
	t.Setenv("HTTP_PROXY", mock(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	useInstance(t, i)
	wantKey(t, newKeys(t, Config{}), "instance-0")
	useContainer(t, i)
	wantKey(t, newKeys(t, Config{}), "container-0")
	useWebIdentity(t, i)
	wantNoKey(t, newKeys(t, Config{}), ErrUnavailable, "502")
}
