package conf

import (
	"errors"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

const storeURLKey = "nimbo.store.url"

// nimboKeys lists Nimbo's own settings. To add one, give it a row here, a field in
// Options and a row in docs/configuration.md.
var nimboKeys = map[string]nimboKey{
	storeURLKey:           textKey("", checkStoreURL, func(s *Settings, v string) { s.Store.URL = v }),
	"nimbo.s3.endpoint":   textKey("", checkEndpoint, func(s *Settings, v string) { s.Store.Endpoint = v }),
	"nimbo.s3.region":     textKey("", checkRegion, func(s *Settings, v string) { s.Store.Region = v }),
	"nimbo.s3.addressing": textKey("auto", checkAddressing, func(s *Settings, v string) { s.Options.S3Addressing = v }),
	"nimbo.s3.ca.file":    textKey("", anyText, func(s *Settings, v string) { s.Store.CAFile = v }),
	"nimbo.s3.encryption": textKey("", checkEncryption, func(s *Settings, v string) { s.Store.Encryption = v }),
	"nimbo.s3.kms.key.id": textKey("", checkKeyID, func(s *Settings, v string) { s.Store.KMSKeyID = v }),
	"nimbo.access.log":    textKey("", anyText, func(s *Settings, v string) { s.AccessLog = v }),
	"nimbo.store.retention.secs": countKey(86400, func(s *Settings, n int) {
		s.Store.Retention = time.Duration(n) * time.Second
	}),
	"nimbo.releases.retention.secs": countKey(7*86400, func(s *Settings, n int) {
		s.Options.Releases.Retention = time.Duration(n) * time.Second
	}),
	"nimbo.releases.keep":      countKey(5, func(s *Settings, n int) { s.Options.Releases.Keep = n }),
	"nimbo.mirror.max.size.mb": countKey(10240, func(s *Settings, n int) { s.MirrorMaxBytes = int64(n) << 20 }),
	"nimbo.bind.address":       textKey("", checkHost, func(s *Settings, v string) { s.BindAddress = strings.Trim(v, "[]") }),
	"nimbo.http.address":       textKey("127.0.0.1:6680", checkHostPort, func(s *Settings, v string) { s.HTTPAddress = v }),
	"nimbo.dashboard.enabled":  dashboardKey,
	racksName:                  racksKey,
	"nimbo.log.format":         textKey("text", checkLogFormat, func(s *Settings, v string) { s.LogJSON = v == "json" }),
	"nimbo.log.level":          textKey("info", checkLogLevel, func(s *Settings, v string) { s.LogLevel = logLevels[v] }),
}

// A nimboKey checks the value of key in m and stores it in s. Its error continues
// a sentence that starts with the key.
type nimboKey func(s *Settings, m Map, key string) error

// textKey reads null as "". Its errors never show the value, since a URL can hold
// a secret.
func textKey(fallback string, check func(string) error, set func(*Settings, string)) nimboKey {
	return func(s *Settings, m Map, key string) error {
		v, present := m[key]
		text := m.String(key)
		switch {
		case !present:
			set(s, fallback)
			return nil
		case !aString.accepts(plain(v)):
			return errors.New("must be a string")
		case v == nil, text == "" && key != storeURLKey:
			return nil
		}
		set(s, text)
		return check(text)
	}
}

func countKey(fallback int, set func(*Settings, int)) nimboKey {
	return func(s *Settings, m Map, key string) error {
		if v := plain(m[key]); !aNonNegativeInteger.accepts(v) {
			return errors.New(aNonNegativeInteger.complaint(key, v))
		}
		n, ok := m.Int(key)
		if !ok {
			n = fallback
		}
		set(s, n)
		return nil
	}
}

// dashboardKey is off by default where Storm's calls are guarded, because the
// dashboard shows every key and topology to whoever can reach it.
func dashboardKey(s *Settings, m Map, key string) error {
	switch v := plain(m[key]); {
	case v == nil:
		s.Dashboard = m.String("nimbus.authorizer") == "" && !m.Bool("storm.blobstore.acl.validation.enabled")
	case aBoolean.accepts(v):
		s.Dashboard = m.Bool(key)
	default:
		return errors.New(aBoolean.complaint(key, v))
	}
	return nil
}

// topologyKeys go with a submitted topology. Storm's submitter sends what -c sets, but nothing from storm.yaml.
var topologyKeys = []string{"nimbo.replace", "nimbo.deploy", "nimbo.deploy.wait.secs", "nimbo.deploy.probation.secs"}

var credentialKey = regexp.MustCompile(`(?i)access|secret|password|token|credential`)

func (l *loader) readNimboKeys(s *Settings) {
	for _, key := range slices.Sorted(maps.Keys(nimboKeys)) {
		if err := nimboKeys[key](s, l.user.values, key); err != nil {
			l.failf(key, "%v", err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.user.values)) {
		switch {
		case !isOurs(key) || nimboKeys[key] != nil:
		case slices.Contains(topologyKeys, key):
			if l.daemon || l.user.origins[key] != "-c" {
				l.failf(key, "is a topology's setting; put it in the topology's conf, or give it to the jar command with -c")
			}
		case credentialKey.MatchString(key) && !isSlip(key):
			l.failf(key, "%v", errCredentials)
		case key == "nimbo":
			l.failf(key, "is not a setting; write each key in full, as in %s", storeURLKey)
		default:
			nearest, _ := nearestKey(key)
			l.failf(key, "is not a setting; did you mean %s?", nearest)
		}
	}
}

// isOurs reports whether key is a nimbo.* key, or a slip for one such as
// nimbus.store.url.
func isOurs(key string) bool {
	if prefix, _, _ := strings.Cut(key, "."); strings.EqualFold(prefix, "nimbo") {
		return true
	}
	return isSlip(key)
}

func isSlip(key string) bool {
	_, distance := nearestKey(key)
	return distance <= 2
}

func nearestKey(key string) (nearest string, distance int) {
	distance = math.MaxInt
	for _, known := range append(slices.Sorted(maps.Keys(nimboKeys)), topologyKeys...) {
		if d := levenshtein.ComputeDistance(strings.ToLower(key), known); d < distance {
			nearest, distance = known, d
		}
	}
	return nearest, distance
}

var errCredentials = errors.New("must not hold S3 credentials; give them in AWS_ACCESS_KEY_ID and " +
	"AWS_SECRET_ACCESS_KEY, in ~/.aws/credentials, or through a web identity, container or instance role")

var (
	// A secret key can contain a slash, which hides it from url.Parse.
	userInfo = regexp.MustCompile(`^\w+://([^/]*|[^/]*:.*)@`)
	hostName = whole(`[\w.-]+`)
)

// checkURL returns errForm unless text is a URL without a query that satisfies ok.
func checkURL(text string, errForm error, ok func(*url.URL) bool) error {
	if userInfo.MatchString(text) {
		return errCredentials
	}
	if u, err := url.Parse(text); err != nil || strings.ContainsAny(text, "?#") || !ok(u) {
		return errForm
	}
	return nil
}

func checkStoreURL(text string) error {
	return checkURL(text, errors.New("must look like s3://bucket/prefix or file:///dir"), func(u *url.URL) bool {
		return u.Scheme == "s3" && hostName.MatchString(u.Host) ||
			u.Scheme == "file" && u.Host == "" && strings.Trim(u.Path, "/") != ""
	})
}

func checkEndpoint(text string) error {
	return checkURL(text, errors.New("must look like https://host or http://host:9000, without a path"), func(u *url.URL) bool {
		return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" &&
			(u.Port() == "" || isPort(u.Port())) && strings.Trim(u.Path, "/") == ""
	})
}

func checkRegion(text string) error {
	if !hostName.MatchString(text) {
		return errors.New("must be a region's name, such as us-east-1")
	}
	return nil
}

func checkAddressing(text string) error {
	if text != "auto" && text != "path" && text != "virtual" {
		return errors.New("must be auto, path or virtual")
	}
	return nil
}

func checkEncryption(text string) error {
	if text != "sse-s3" && text != "sse-kms" {
		return errors.New("must be sse-s3 or sse-kms")
	}
	return nil
}

func checkLogFormat(text string) error {
	if text != "text" && text != "json" {
		return errors.New("must be text or json")
	}
	return nil
}

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

func checkLogLevel(text string) error {
	if _, ok := logLevels[text]; !ok {
		return errors.New("must be debug, info, warn or error")
	}
	return nil
}

var keyID = whole(`[!-~]+`)

func checkKeyID(text string) error {
	if !keyID.MatchString(text) {
		return errors.New("must be a key's id, alias or ARN, without spaces")
	}
	return nil
}

func anyText(string) error { return nil }

func checkHost(text string) error {
	if _, err := netip.ParseAddr(strings.Trim(text, "[]")); err != nil && !hostName.MatchString(text) {
		return errors.New("must be an IP address or a host name, without a port; the port is nimbus.thrift.port")
	}
	return nil
}

func checkHostPort(text string) error {
	host, port, err := net.SplitHostPort(text)
	if err != nil || !isPort(port) || host != "" && checkHost(host) != nil {
		return errors.New(`must look like 127.0.0.1:6680, or be "" to turn it off`)
	}
	return nil
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}
