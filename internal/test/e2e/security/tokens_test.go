package security

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/sasl"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A token is a worker token, and what it says.
type token struct {
	wire.WorkerToken
	says wire.WorkerTokenInfo
}

func (k token) login() rpc.Options {
	return drive.Login(base64.StdEncoding.EncodeToString(k.Info), base64.StdEncoding.EncodeToString(k.Signature))
}

func (k token) keyPath() string {
	return fmt.Sprintf("/secretkeys/%s/%s/%d", k.ServiceType, k.says.TopologyId, k.says.SecretVersion)
}

func (s *site) credentials(id string) map[string]string {
	s.t.Helper()
	var stored wire.Credentials
	drive.Must(s.t, wire.Unmarshal(s.Znodes("/credentials")["/credentials/"+id].Data, &stored))
	return stored.Creds
}

func (s *site) token(id, service string) (k token) {
	s.t.Helper()
	data := must(base64.StdEncoding.DecodeString(s.credentials(id)["STORM_WORKER_TOKEN_"+service]))(s.t)
	drive.Must(s.t, wire.Unmarshal(data, &k.WorkerToken))
	drive.Must(s.t, wire.Unmarshal(k.Info, &k.says))
	return k
}

func (s *site) accepts(k token) bool { return served(s.t, s.nimbo.Addr, k.login()) }

func (s *site) hasKey(k token) bool { return s.Znodes("/secretkeys")[k.keyPath()].Data != nil }

func TestTokensAreIssuedForThreeServices(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	id := s.as("alice").Submit("words", withLogin)
	workers, nobody := s.Connect(workersLogin), s.Connect("")
	closed := func(zk coord.Client, path string) {
		t.Helper()
		if _, err := zk.Get(ctx, path); !errors.Is(err, coord.ErrDenied) {
			t.Errorf("reading %s: got %v, want a refusal", path, err)
		}
	}
	must(workers.Get(ctx, "/credentials/"+id))(t)
	closed(nobody, "/credentials/"+id)
	closed(s.Connect("workers:of-another-topology"), "/credentials/"+id)

	for _, service := range []string{"NIMBUS", "DRPC", "SUPERVISOR"} {
		k := s.token(id, service)
		drive.Equal(t, "token", []string{k.ServiceType.String(), k.says.UserName, k.says.TopologyId}, []string{service, "alice", id})
		var key wire.PrivateWorkerKey
		drive.Must(t, wire.Unmarshal(must(s.ZK.Get(ctx, k.keyPath()))(t).Data, &key))
		mac := hmac.New(sha256.New, key.Key)
		mac.Write(k.Info)
		drive.SameBytes(t, "signature", k.Signature, mac.Sum(nil))
		drive.Equal(t, "Nimbo accepts the token for "+service, s.accepts(k), service == "NIMBUS")
		closed(workers, k.keyPath())
		closed(nobody, k.keyPath())
	}
}

func TestATokenStandsForTheOwnerUntilTheKill(t *testing.T) {
	s, ctx := newSite(t, settings{"nimbus.impersonation.authorizer": authorizers + "NoopAuthorizer"}), t.Context()
	alice := s.as("alice")
	id, bobs := alice.Submit("words", withLogin), s.as("bob").Submit("other", withLogin)
	k := s.token(id, "NIMBUS")
	worker := must(drive.TryDial(t, s.nimbo.Addr, k.login()))(t)
	drive.Equal(t, "caller", whoIs(t, worker), "alice")
	drive.Must(t, worker.SendSupervisorWorkerHeartbeat(ctx, drive.Worker{Topology: id}.Heartbeat()))
	drive.Throws[denial](t, worker.SendSupervisorWorkerHeartbeat(ctx, drive.Worker{Topology: bobs}.Heartbeat()))

	for what, edit := range map[string]func(*token){
		"user":      func(k *token) { k.says.UserName = "admin" },
		"topology":  func(k *token) { k.says.TopologyId = bobs },
		"version":   func(k *token) { k.says.SecretVersion++ },
		"expiry":    func(k *token) { k.says.ExpirationTimeMillis++ },
		"signature": func(k *token) { k.Signature = slices.Concat([]byte{^k.Signature[0]}, k.Signature[1:]) },
	} {
		changed := k
		edit(&changed)
		changed.Info = must(wire.Marshal(&changed.says))(t)
		drive.Equal(t, "accepted with another "+what, s.accepts(changed), false)
	}
	asAdmin := k.login()
	asAdmin.SASL.ActAs = "admin"
	drive.Equal(t, "a token impersonates", served(t, s.nimbo.Addr, asAdmin), false)

	want, upload := s.credentials(id), s.credentials(bobs)
	want["ticket"], upload["ticket"] = "new", "new"
	drive.Must(t, alice.UploadNewCredentials(ctx, "words", &wire.Credentials{Creds: upload}))
	drive.Equal(t, "credentials after an upload with other tokens", s.credentials(id), want)
	drive.Equal(t, "accepted after the upload", s.accepts(k), true)

	alice.Kill("words")
	drive.Equal(t, "accepted after the kill", s.accepts(k), false)
}

// The test moves a token through its life by changing the lifetime, so it never races with the clock.
func TestTokensExpireAndAreRenewedAtHalfLife(t *testing.T) {
	const hours = "storm.worker.token.life.time.hours"
	s, often := newSite(t, settings{hours: 0.0001}), settings{"nimbus.credential.renewers.freq.secs": 1}
	id := s.as("alice").Submit("words", withLogin)
	successor := func(old token) (k token) {
		t.Helper()
		s.await("a new token", func() bool {
			k = s.token(id, "NIMBUS")
			return k.says.SecretVersion > old.says.SecretVersion
		})
		drive.Equal(t, "the new token is accepted", s.accepts(k), true)
		return k
	}

	brief := s.token(id, "NIMBUS")
	s.await("the token to expire", func() bool { return time.Now().UnixMilli() > brief.says.ExpirationTimeMillis })
	drive.Equal(t, "an expired token is accepted", s.accepts(brief), false)

	s.start(often, settings{hours: 24})
	daily := successor(brief)
	drive.Equal(t, "the expired key is kept", s.hasKey(brief), false)

	s.start(often, settings{hours: 46})
	drive.Must(t, s.as("alice").UploadNewCredentials(t.Context(), "words", &wire.Credentials{})) // renews what is due
	drive.Equal(t, "the token with over half a life left", s.token(id, "NIMBUS"), daily)

	s.start(often, settings{hours: 49})
	successor(daily)
	drive.Equal(t, "the token that workers still hold is accepted", s.accepts(daily), true)
}

func TestPushesLogInToTheSupervisor(t *testing.T) {
	s := newSite(t)
	login := &sasl.Server{Mechanism: sasl.Digest, Lookup: func(_ context.Context, user string) (sasl.Account, bool) {
		return sasl.Account{Principal: user, Password: drive.Password(user)}, user == "nimbus"
	}}
	supervisor := drive.StartSupervisor(t, s.ZK, drive.SupervisorConfig{ID: "node", Poll: -1, Transport: rpc.Transport{SASL: login}})
	id := s.as("alice").Submit("words", withLogin)
	s.await("a push", func() bool { return len(supervisor.Workers(id)) == 1 })
}
