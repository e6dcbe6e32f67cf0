package conf

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/nimbo-project/nimbo/internal/options"
)

// Settings is a checked configuration. Anything without a field is read from Storm.
type Settings struct {
	// Storm is the base of stored topology confs: Private.ForTopologies, without
	// the daemon's secrets.
	Storm Map
	// Private holds all of Storm's keys, defaults and secrets included, and no
	// nimbo.* key. It must never be stored, sent or logged.
	Private Map
	// Warnings are to be logged at start-up.
	Warnings []string
	// Ignored lists the keys that the user set and that only tune a Java Nimbus.
	Ignored []string

	// Host is the name to advertise: storm.local.hostname as written, or else
	// this machine's canonical name. LoadClient does not look that up.
	Host        string
	Port        int
	BindAddress string // without port or brackets; "" is every interface
	Seeds       []string
	LocalDir    string // absolute
	BlobsDir    string // absolute

	MaxFrame      int
	SocketTimeout time.Duration // 0 is no timeout
	HTTPAddress   string        // host:port; "" is off
	Dashboard     bool          // served at HTTPAddress
	LogJSON       bool
	LogLevel      slog.Level
	AccessLog     string // a file; "-" is standard error, and "" is off

	ZooKeeper struct {
		Servers                           []string // host:port
		Root                              string   // "/storm"; "" for "/"
		SessionTimeout, ConnectionTimeout time.Duration
	}
	Store struct {
		URL, Endpoint, Region string
		CAFile                string // the authorities to trust, in PEM
		Encryption, KMSKeyID  string // "", "sse-s3" or "sse-kms"; the last one's key
		Retention             time.Duration
		Replication           int
	}
	MirrorMaxBytes int64
	// Options are for Nimbo's own use, and may change in any release.
	Options options.Options

	// These are positive, except that InboxExpiry and BlobDeletionDelay can be 0.
	BlobSessionExpiry, FileSessionExpiry time.Duration
	SyncInterval, MonitorInterval        time.Duration
	InboxSweepInterval, InboxExpiry      time.Duration
	BlobDeletionDelay                    time.Duration

	dir string
}

// Dir returns the absolute path of the conf directory, or "" if there is none.
func (s *Settings) Dir() string { return s.dir }

// ZooKeeperAuth reports whether the daemons authenticate to ZooKeeper.
func (s *Settings) ZooKeeperAuth() bool {
	return options.JVM(s.Storm.Strings(childoptsKey)).ZooKeeperAuth(s.Storm.String(zkSchemeKey))
}

func (l *loader) settings() (*Settings, error) {
	s := &Settings{dir: l.dir}
	l.checkStormKeys()
	l.useOldSeed()
	s.Private = l.values
	s.Storm = l.values.ForTopologies()
	if file := options.JVM(l.values.Strings(childoptsKey)).JAAS(); file != "" {
		s.Storm[childoptsKey] = shellquote.Join("-D" + jaasKey + "=" + file) // which is how a conf says that ZooKeeper has logins
	}
	l.readNimboKeys(s)
	l.readNetwork(s)
	l.readZooKeeper(s)
	l.checkZooKeeperAuth(s)
	l.readStorage(s)
	l.readTimers(s)
	l.readScheduling(s)
	s.Options.Given = slices.Sorted(maps.Keys(l.user.values))
	s.Ignored = l.checkSupport()
	if err := errors.Join(l.errs...); err != nil {
		return nil, err
	}
	if l.daemon {
		l.warnOfWithheld(s)
		if err := l.settleHost(s); err != nil {
			return nil, err
		}
	}
	s.Warnings = l.warnings
	return s, nil
}

// checkStormKeys fills l.values. A value of the wrong type is left out, so that
// it is reported once.
func (l *loader) checkStormKeys() {
	l.values = Map{}
	for key, v := range defaults() {
		l.values[key] = plain(v)
	}
	for _, key := range slices.Sorted(maps.Keys(l.user.values)) {
		v, k := plain(l.user.values[key]), stormKinds[key]
		switch {
		case isOurs(key):
		case k.accepts(v) || k.daemonOnly && !l.daemon:
			l.values[key] = modernized(v)
		default:
			l.failf(key, "%s", k.complaint(key, v))
		}
	}
}

// modernized gives Storm's classes, alone or in a list, the package that they have had since 1.0.
func modernized(v any) any {
	switch v := v.(type) {
	case string:
		if class, old := strings.CutPrefix(v, "backtype.storm."); old {
			return stormPackage + class
		}
	case []any:
		for i := range v {
			v[i] = modernized(v[i])
		}
	}
	return v
}

// useOldSeed honours nimbus.host, which named the one Nimbus before there were seeds.
func (l *loader) useOldSeed() {
	host := l.values.String("nimbus.host")
	switch {
	case host == "":
	case l.user.values["nimbus.seeds"] == nil:
		l.values["nimbus.seeds"] = []any{host}
	case l.daemon && !slices.Contains(l.values.Strings("nimbus.seeds"), host):
		l.warnf("%s has no effect, since nimbus.seeds is set; add %s there if it is a Nimbus", l.where("nimbus.host"), show(host))
	}
}

// integer reads a key that has a default, which also stands in for a null. The
// default replaces a value out of range, and a daemon reports that.
func (l *loader) integer(key string, least, most int) int {
	n, ok := l.values.Int(key)
	if ok && least <= n && n <= most {
		return n
	}
	if ok && l.daemon {
		l.failf(key, "must be from %d to %d, not %d", least, most, n)
	}
	n, _ = defaults().Int(key)
	return n
}

func (l *loader) duration(key string, least int, unit time.Duration) time.Duration {
	return time.Duration(l.integer(key, least, math.MaxInt32)) * unit
}

func (l *loader) readNetwork(s *Settings) {
	s.Host = l.values.String("storm.local.hostname")
	s.Port, _ = l.values.Int("nimbus.thrift.port")
	if s.Port > math.MaxUint16 || s.Port == 0 {
		l.failf("nimbus.thrift.port", "must be a port from 1 to 65535, not %s", show(l.values["nimbus.thrift.port"]))
	}
	s.Seeds = l.values.Strings("nimbus.seeds")
	if len(s.Seeds) == 0 || slices.Contains(s.Seeds, "") {
		l.failf("nimbus.seeds", "must list the host name of at least one Nimbus, and no empty name")
	}
	s.MaxFrame = l.integer("nimbus.thrift.max_buffer_size", 1, math.MaxInt32)
	s.SocketTimeout = l.duration("storm.thrift.socket.timeout.ms", 0, time.Millisecond)
}

func (l *loader) readZooKeeper(s *Settings) {
	zk := &s.ZooKeeper
	zk.Servers = l.zooKeeperServers()
	root := l.values.String("storm.zookeeper.root")
	if l.values["storm.zookeeper.root"] == nil {
		root = defaults().String("storm.zookeeper.root")
	}
	zk.Root = strings.TrimSuffix(path.Clean("/"+root), "/")
	zk.SessionTimeout = l.duration("storm.zookeeper.session.timeout", 1, time.Millisecond)
	zk.ConnectionTimeout = l.duration("storm.zookeeper.connection.timeout", 1, time.Millisecond)
}

func (l *loader) checkZooKeeperAuth(s *Settings) {
	if !l.daemon || !s.ZooKeeperAuth() {
		return
	}
	const payload = "storm.zookeeper.auth.payload"
	if v := plain(l.user.values[payload]); l.values.String(zkSchemeKey) == "digest" && aString.accepts(v) && !l.unreadable && l.values.String(payload) == "" {
		l.failf(payload, `is not set; the digest scheme needs "user:password" there, best in %s`, authFile)
	}
	for _, key := range []string{"storm.zookeeper.superACL", "storm.zookeeper.drpcACL"} {
		if acl := l.values.String(key); acl != "" && !aclIdentity.MatchString(acl) {
			l.failf(key, `must look like "scheme:id", such as "digest:user:hash"`)
		}
	}
}

var aclIdentity = whole(`[^:]+:.+`)

func (l *loader) readStorage(s *Settings) {
	local := cmp.Or(l.values.String("storm.local.dir"), defaults().String("storm.local.dir"))
	s.LocalDir = l.underHome(local)
	s.BlobsDir = filepath.Join(l.underHome(cmp.Or(l.values.String("blobstore.dir"), local)), "blobs", "nimbo")
	if s.Store.KMSKeyID != "" && s.Store.Encryption != "sse-kms" {
		l.failf("nimbo.s3.kms.key.id", "needs nimbo.s3.encryption to be sse-kms")
	}
	if s.Store.Encryption != "" && strings.HasPrefix(s.Store.URL, "file:") {
		l.failf("nimbo.s3.encryption", "needs an s3:// store; Nimbo does not encrypt a directory")
	}
	if s.Store.CAFile != "" && strings.HasPrefix(s.Store.Endpoint, "http:") {
		l.failf("nimbo.s3.ca.file", "needs nimbo.s3.endpoint to start with https://")
	}
	s.Store.Replication = l.integer("storm.blobstore.replication.factor", 1, math.MaxInt32)
}

// underHome resolves a relative directory against $STORM_HOME, as Storm does, or
// without one against the working directory.
func (l *loader) underHome(dir string) string {
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(os.Getenv("STORM_HOME"), dir)
	}
	return l.absolute(dir)
}

func (l *loader) readTimers(s *Settings) {
	s.BlobSessionExpiry = l.duration("nimbus.blobstore.expiration.secs", 1, time.Second)
	s.FileSessionExpiry = l.duration("nimbus.file.copy.expiration.secs", 1, time.Second)
	s.SyncInterval = l.duration("nimbus.code.sync.freq.secs", 1, time.Second)
	s.MonitorInterval = l.duration("nimbus.monitor.freq.secs", 1, time.Second)
	s.InboxSweepInterval = l.duration("nimbus.cleanup.inbox.freq.secs", 1, time.Second)
	s.InboxExpiry = l.duration("nimbus.inbox.jar.expiration.secs", 0, time.Second)
	s.BlobDeletionDelay = l.duration("nimbus.topology.blobstore.deletion.delay.ms", 0, time.Millisecond)
}
