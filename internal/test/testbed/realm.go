package testbed

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	// RealmName is the name of every Realm.
	RealmName = "NIMBO.TEST"
	// KerberosTransport is Storm's plug-in.
	KerberosTransport = "org.apache.storm.security.auth.kerberos.KerberosSaslTransportPlugin"
	// ClockSkew is how far a Realm lets clocks differ, and so how long its tickets are taken after their end.
	ClockSkew = 15 * time.Second
)

// A Realm is an MIT KDC on loopback, with its database. Its services are on the host "localhost".
type Realm struct {
	// Conf is the path of its krb5.conf.
	Conf string

	t      testing.TB
	dir    string
	port   int
	server server
}

// NewRealm starts a KDC for this test alone.
func NewRealm(t testing.TB) *Realm {
	t.Helper()
	r := &Realm{t: t, dir: t.TempDir(), port: FreePort(t)}
	r.Conf = writeTemp(t, "krb5.conf", fmt.Appendf(nil, `[libdefaults]
default_realm = %[1]s
clockskew = %[4]d
dns_lookup_kdc = false
dns_canonicalize_hostname = fallback
udp_preference_limit = 1
forwardable = true
renew_lifetime = 1d
[realms]
%[1]s = {
  kdc = %[2]s
  kdc_listen = ""
  kdc_tcp_listen = %[2]s
  database_name = %[3]s/principals
  key_stash_file = %[3]s/stash
  max_life = 1d
  max_renewable_life = 1d
}
[logging]
default = STDERR
`, RealmName, address(r.port), r.dir, int(ClockSkew.Seconds())))
	r.run("kdb5_util", "create", "-s", "-W", "-P", "master")
	r.server.name, r.server.logPath = "the KDC", filepath.Join(r.dir, "kdc.log")
	r.server.belongTo(t)
	r.Start()
	return r
}

// Start runs the KDC again after Stop.
func (r *Realm) Start() {
	r.t.Helper()
	check(r.t, r.server.start(r.env(), r.program("krb5kdc"), "-n"))
	check(r.t, r.server.await(func() bool { return accepts(address(r.port)) }))
}

// Stop kills the KDC.
func (r *Realm) Stop() { r.server.kill() }

// Keytab adds a principal, such as "storm/localhost", and returns the path of its keytab. The options are kadmin's.
func (r *Realm) Keytab(principal string, options ...string) string {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "keytab")
	r.Admin(slices.Concat([]string{"addprinc", "-randkey"}, options, []string{principal})...)
	r.Admin("ktadd", "-norandkey", "-k", path, principal)
	return path
}

// Admin runs one of kadmin's commands.
func (r *Realm) Admin(args ...string) {
	r.t.Helper()
	r.run("kadmin.local", append([]string{"-p", "admin"}, args...)...)
}

// Kinit returns the path of a new ticket cache.
func (r *Realm) Kinit(principal, keytab string) string {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "cache")
	r.run("kinit", "-k", "-t", keytab, "-c", "FILE:"+path, principal)
	return path
}

// JVMOption tells Java, or Nimbo in nimbus.childopts, where the realm is.
func (r *Realm) JVMOption() string { return "-Djava.security.krb5.conf=" + r.Conf }

// KeytabLogin returns the body of a JAAS section that logs in from a keytab. Its Nimbuses and supervisors are "storm".
func KeytabLogin(principal, keytab string) string {
	return fmt.Sprintf(`com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true useTicketCache=false
    keyTab=%q principal="%s@%s" serviceName="storm";`, keytab, principal, RealmName)
}

// JAASOf writes a file with the sections, which are bodies by name, and returns its path.
func JAASOf(t testing.TB, sections map[string]string) string {
	t.Helper()
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		text = fmt.Appendf(text, "%s {\n  %s\n};\n", name, sections[name])
	}
	return writeTemp(t, "jaas.conf", text)
}

// ZooKeeper starts a server that admits only the realm's principals, and knows them without host and realm.
func (r *Realm) ZooKeeper() *Ensemble {
	r.t.Helper()
	const principal = "zookeeper/localhost"
	return NewSASLZooKeeper(r.t, KeytabLogin(principal, r.Keytab(principal)), r.JVMOption(),
		"-Dzookeeper.kerberos.removeHostFromPrincipal=true", "-Dzookeeper.kerberos.removeRealmFromPrincipal=true")
}

// NewSASLZooKeeper starts a server that requires a SASL login. The login is the body of its JAAS section.
func NewSASLZooKeeper(t testing.TB, login string, jvmOptions ...string) *Ensemble {
	t.Helper()
	return ownEnsemble(t, 1, append(jvmOptions,
		"-D"+JAASKey+"="+JAASOf(t, map[string]string{"Server": login}),
		"-Dzookeeper.authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
		"-Dzookeeper.sessionRequireClientSASLAuth=true",
	))
}

func (r *Realm) env() []string {
	return []string{"KRB5_CONFIG=" + r.Conf, "KRB5_KDC_PROFILE=" + r.Conf}
}

// program also looks in /usr/sbin, which ordinary users' paths leave out.
func (r *Realm) program(name string) string {
	r.t.Helper()
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	check(r.t, missing("MIT Kerberos (Debian's krb5-kdc, krb5-admin-server and krb5-user)"))
	return ""
}

func (r *Realm) run(name string, args ...string) {
	r.t.Helper()
	cmd := exec.Command(r.program(name), args...)
	cmd.Env = append(os.Environ(), r.env()...)
	check(r.t, build(cmd))
}

// In returns the installation with JVMs that use a realm.
func (s *StormInstall) In(r *Realm) *StormInstall {
	in := *s
	in.env = append(slices.Clone(s.env), "JAVA_TOOL_OPTIONS="+strings.Join(quickJVM, " ")+" "+r.JVMOption())
	return &in
}

// Java prepares a run of a JDK's java, with the realm's settings.
func (r *Realm) Java(args ...string) *exec.Cmd {
	r.t.Helper()
	java, ok := jdkProgram("java")
	if !ok {
		check(r.t, missing("a JDK"))
	}
	return exec.CommandContext(r.t.Context(), java, slices.Concat(quickJVM, []string{r.JVMOption()}, args)...)
}
