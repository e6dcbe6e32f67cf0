package security

import (
	"crypto/x509"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// impersonation lets ui act as alice, and would let bob act as anyone from another host.
var impersonation = settings{
	"nimbus.impersonation.authorizer": authorizers + "ImpersonationAuthorizer",
	"nimbus.impersonation.acl": settings{
		"ui":  settings{"hosts": []string{"127.0.0.1"}, "groups": []string{"staff"}},
		"bob": settings{"hosts": []string{"127.0.0.9"}, "groups": []string{"*"}},
	},
	"storm.group.mapping.service":        drive.Plugins + "FixedGroupsMapping",
	"storm.group.mapping.service.params": settings{"storm.fixed.group.mapping": settings{"alice": []string{"staff"}}},
}

func (s *site) impersonate(actor, target string) *drive.Client {
	s.t.Helper()
	login := drive.Login(actor, drive.Password(actor))
	login.SASL.ActAs = target
	return must(drive.TryDial(s.t, s.nimbo.Addr, login))(s.t)
}

// served reports whether a connection gets as far as a call that needs no right.
func served(t *testing.T, addr string, options rpc.Options) bool {
	c, err := drive.TryDial(t, addr, options)
	return err == nil && failure(c.ListBlobs(t.Context(), "")) == nil
}

func TestDigestNeedsThePassword(t *testing.T) {
	s := newSite(t)
	for what, options := range map[string]rpc.Options{
		"another's password": drive.Login("alice", drive.Password("bob")),
		"an unknown user":    drive.Login("carol", ""),
		"no login":           {},
	} {
		drive.Equal(t, "served with "+what, served(t, s.nimbo.Addr, options), false)
	}
	drive.Equal(t, "caller", whoIs(t, s.as("alice")), "alice")
}

func TestImpersonation(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	refused := func(actor, target string) {
		t.Helper()
		c := s.impersonate(actor, target)
		drive.Throws[denial](t, failure(c.GetClusterInfo(ctx)), actor+" may not act as "+target)
		drive.Throws[denial](t, c.TryPut("blob", nil), "nimbus.impersonation.authorizer")
	}
	refused("ui", "alice")
	refused("admin", "alice")

	s.start(impersonation)
	refused("ui", "admin")  // not in the group
	refused("bob", "alice") // not from the host
	refused("alice", "bob") // not listed
	s.impersonate("ui", "alice").Submit("words", withLogin)
	drive.Equal(t, "owner", must(s.as("alice").GetTopologyInfoByName(ctx, "words"))(t).GetOwner(), "alice")
	drive.Throws[denial](t, s.as("ui").KillTopology(ctx, "words"))
}

func TestWhitelistAuthorizer(t *testing.T) {
	s, ctx := newSite(t, settings{
		"nimbus.authorizer": authorizers + "SimpleWhitelistAuthorizer", "storm.auth.simple-white-list.users": []string{"admin", "alice", "ui"},
	}), t.Context()
	s.as("alice").Submit("words", withLogin)
	drive.Throws[denial](t, failure(s.as("bob").GetClusterInfo(ctx)), "bob", "getClusterInfo")
	drive.Throws[denial](t, s.as("bob").KillTopology(ctx, "words"))
	s.as("ui").Kill("words")
}

func TestDenyAuthorizer(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	s.as("admin").Submit("words", withLogin)
	s.nimbo.Terminate()
	s.nimbo = s.Nimbo(settings{"nimbus.authorizer": authorizers + "DenyAuthorizer"})
	s.nimbo.Start()
	admin := s.as("admin")
	drive.Throws[denial](t, failure(admin.GetLeader(ctx)))
	drive.Throws[denial](t, failure(admin.BeginFileUpload(ctx)))
	drive.Throws[denial](t, failure(admin.GetTopologyInfoByName(ctx, "words")))
	drive.Throws[denial](t, admin.KillTopology(ctx, "words"))
	s.await("blob calls, which no authorizer sees", func() bool { return admin.TryPut("blob", nil) == nil })
}

func TestMutualTLSOnly(t *testing.T) {
	s, ca := emptySite(t), testbed.NewCA(t)
	mutual, addr := drive.ServeTLS(t, ca)
	n := s.Nimbo(mutual, settings{"nimbus.thrift.tls.server.only": true, "x509.cert.principal.to.local.regex": `^user\.(\w+)$|^(\w+)\.service$`})
	n.Launch()
	as := func(cn string) rpc.Options {
		return showing(t, ca, ca.Issue(t, cn, func(c *x509.Certificate) { c.Subject.Organization = []string{"Example, Inc."} }))
	}
	admin := as("admin.service")
	s.await("the TLS port", func() bool { return served(t, addr, admin) })
	must(drive.TryDial(t, addr, admin))(t).AwaitLead()

	alice := must(drive.TryDial(t, addr, as("user.alice")))(t)
	drive.Equal(t, "caller", whoIs(t, alice), "alice")
	drive.Equal(t, "TLS port", int(must(alice.GetLeader(t.Context()))(t).GetTlsPort()), mutual["nimbus.thrift.tls.port"].(int))
	unmapped := must(drive.TryDial(t, addr, as("admin")))(t)
	drive.Throws[denial](t, failure(unmapped.GetLeader(t.Context())), "CN=admin", "x509.cert.principal.to.local.regex")

	for what, options := range map[string]rpc.Options{
		"no certificate":         showing(t, ca, nil),
		"an expired certificate": showing(t, ca, ca.Issue(t, "user.alice", testbed.Expired)),
		"another authority's":    showing(t, ca, testbed.NewCA(t).Issue(t, "user.alice")),
		"no TLS":                 {},
	} {
		drive.Equal(t, "served with "+what, served(t, addr, options), false)
	}
	drive.Equal(t, "served on the ordinary port", served(t, n.Addr, drive.Login("alice", drive.Password("alice"))), false)
}

// access is a line of the access log.
type access struct {
	User, From, Call, On, Outcome string
	By                            string `json:"impersonated_by"`
}

func TestAccessLog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	s, ctx := newSite(t, impersonation, settings{"nimbo.access.log": path}), t.Context()
	const odd = "a\"b\\\n{\"user\":\"admin\"}\r\x1b[2J\u2028é"
	alice := s.as("alice")
	alice.Put("blob", []byte("content"))
	alice.Submit("words", withLogin)
	drive.Throws[denial](t, s.as("bob").KillTopology(ctx, "words"))
	drive.Throws[denial](t, s.as("bob").DeleteBlob(ctx, "blob"))
	drive.Throws[*wire.NotAliveException](t, alice.Activate(ctx, odd))
	drive.Must(t, s.impersonate("ui", "alice").Deactivate(ctx, "words"))
	drive.Throws[denial](t, s.impersonate("ui", odd).Deactivate(ctx, "words"))
	s.nimbo.Terminate() // a line is written after the reply

	var lines []access
	for text := range strings.Lines(string(must(os.ReadFile(path))(t))) {
		var line access
		drive.Must(t, json.Unmarshal([]byte(text), &line))
		if host, _, _ := net.SplitHostPort(line.From); host != "127.0.0.1" {
			t.Errorf("the wrong origin in %s", text)
		}
		line.From = ""
		lines = append(lines, line)
	}
	for _, want := range []access{
		{User: "alice", Call: "beginCreateBlob", On: "blob", Outcome: "ok"},
		{User: "alice", Call: "finishBlobUpload", On: "blob", Outcome: "ok"},
		{User: "alice", Call: "submitTopology", On: "words", Outcome: "ok"},
		{User: "bob", Call: "killTopology", On: "words", Outcome: "denied"},
		{User: "bob", Call: "deleteBlob", On: "blob", Outcome: "denied"},
		{User: "alice", Call: "activate", On: odd, Outcome: "failed"},
		{User: "alice", By: "ui", Call: "deactivate", On: "words", Outcome: "ok"},
		{User: odd, By: "ui", Call: "deactivate", On: "words", Outcome: "denied"},
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("no line %q among %q", want, lines)
		}
	}
}
