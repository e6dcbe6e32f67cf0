package auth

import (
	"context"
	"encoding/base64"
	"errors"
	"net"
	"os/user"
	"slices"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

func policy(t *testing.T, yaml string) *Policy {
	t.Helper()
	storm, err := conf.ParseYAML("test", []byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	p, err := New(storm)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func named(name string) Caller { return Caller{Principal: name, User: name} }

func TestAuthorizers(t *testing.T) {
	const acl = `
nimbus.authorizer: SimpleACLAuthorizer
nimbus.admins.groups: [wheel]
storm.group.mapping.service: FixedGroupsMapping
storm.group.mapping.service.params: {storm.fixed.group.mapping: {root: [wheel], gil: [staff]}}
`
	for yaml, want := range map[string][]string{
		"":                                  {"", "root", "ann", "gil"},
		"nimbus.authorizer: DenyAuthorizer": nil,
		"nimbus.authorizer: SimpleWhitelistAuthorizer\nstorm.auth.simple-white-list.users: [ann, '']": {"ann"},
		acl + "nimbus.groups: [staff]":                    {"root", "gil"},
		acl + "nimbus.users: [x]\nnimbus.groups: [staff]": {"root", "gil"},
	} {
		var got []string
		for _, name := range []string{"", "root", "ann", "gil"} {
			if policy(t, yaml).Authorize(t.Context(), named(name), "getClusterInfo", ClusterUsers, nil) == nil {
				got = append(got, name)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s\nadmits %q, want %q", yaml, got, want)
		}
	}
}

func TestOnlyItsOwnerMayKillADamagedTopology(t *testing.T) {
	p, damaged := policy(t, "nimbus.authorizer: SimpleACLAuthorizer"), &topology.Topology{Base: &wire.StormBase{Owner: new("ann")}}
	if p.Authorize(t.Context(), named("ann"), "killTopology", TopologyUsers, damaged) != nil || p.Authorize(t.Context(), named("bob"), "killTopology", TopologyUsers, damaged) == nil {
		t.Error("wrong verdict")
	}
}

func TestLocalNames(t *testing.T) {
	const kerberos = "storm.principal.tolocal: KerberosPrincipalToLocal"
	const x509 = "storm.principal.tolocal: X509CertPrincipalToLocal\nx509.cert.principal.to.local.regex: '^(?:svc-(.+)|user-(.+))$'"
	for _, c := range []struct{ yaml, principal, want string }{
		{"", "a/b@C", "a/b@C"}, {kerberos, "a/b@C", "a"}, {kerberos, "a", "a"}, {kerberos, "@C", ""},
		{x509, "OU=x,CN=user-ann,O=y", "ann"}, {x509, `CN=svc-a\,b\21`, "a,b!"}, {x509, "CN=other", ""},
		{x509, `OU=x\,CN=user-admin,CN=user-ann`, "ann"},
	} {
		got, err := policy(t, c.yaml).Identify(t.Context(), rpc.Identity{Principal: c.principal}, nil)
		if got.User != c.want || errors.Is(err, ErrDenied) != (c.want == "") {
			t.Errorf("%s gave %q, %v; want %q", c.principal, got.User, err, c.want)
		}
	}
}

func TestImpersonationNeedsAnAuthorizerThatAllowsIt(t *testing.T) {
	const rules = `
storm.group.mapping.service: FixedGroupsMapping
storm.group.mapping.service.params: {storm.fixed.group.mapping: {ann: [staff]}}
nimbus.impersonation.acl: {ui: {hosts: [127.0.0.1], groups: [staff]}, any: {hosts: ["*"], groups: ["*"]}}
`
	const on = "nimbus.impersonation.authorizer: ImpersonationAuthorizer"
	for _, c := range []struct {
		authorizer, actor, target, from string
		allowed                         bool
	}{
		{"", "any", "ann", "127.0.0.1", false}, {on, "ui", "ann", "127.0.0.1", true}, {on, "ui", "ann", "127.0.0.2", false},
		{on, "ui", "bob", "127.0.0.1", false}, {on, "bob", "ann", "127.0.0.1", false}, {on, "any", "bob", "127.0.0.2", true},
	} {
		got, err := policy(t, rules+c.authorizer).Identify(t.Context(), rpc.Identity{Principal: c.target, Real: c.actor}, &net.TCPAddr{IP: net.ParseIP(c.from)})
		if (err == nil) != c.allowed || got.User != c.target {
			t.Errorf("%+v: %v, %v", c, got, err)
		}
	}
}

func TestSystemGroupsTakeANameAsAName(t *testing.T) {
	me, err := user.Current()
	if err != nil {
		t.Skip(err)
	}
	groups := &systemGroups{life: time.Minute}
	if len(groups.of(t.Context(), me.Username)) == 0 {
		t.Errorf("%s is in no group", me.Username)
	}
	for _, name := range []string{"--help", "0", "+0", "root; id"} {
		if got := groups.of(t.Context(), name); len(got) > 0 {
			t.Errorf("%q is in %v", name, got)
		}
	}
}

func TestTokenLogsInUntilItExpires(t *testing.T) {
	for life, valid := range map[time.Duration]bool{time.Hour: true, -time.Second: false} {
		info := &wire.WorkerTokenInfo{UserName: "ann", TopologyId: "t-1", SecretVersion: 3, ExpirationTimeMillis: time.Now().Add(life).UnixMilli()}
		credential, key, err := IssueToken(wire.WorkerTokenServiceType_NIMBUS, info)
		if err != nil || !ReadToken(credential).Equals(info) {
			t.Fatal(ReadToken(credential), err)
		}
		var token wire.WorkerToken
		data, _ := base64.StdEncoding.DecodeString(credential)
		if err := wire.Unmarshal(data, &token); err != nil {
			t.Fatal(err)
		}
		find := KeyFinder(func(_ context.Context, id string, version int64) *wire.PrivateWorkerKey {
			return map[bool]*wire.PrivateWorkerKey{true: key}[id == "t-1" && version == 3]
		})
		password, principal, ok := find.Login(t.Context(), base64.StdEncoding.EncodeToString(token.Info))
		if ok != valid || ok && (principal != "ann" || password != base64.StdEncoding.EncodeToString(token.Signature)) {
			t.Errorf("with %s to live: %q, %v", life, principal, ok)
		}
		info.UserName = "admin"
		forged, _ := wire.Marshal(info)
		if _, _, ok := find.Login(t.Context(), base64.StdEncoding.EncodeToString(forged)); ok {
			t.Error("took another user's name")
		}
	}
}
