package sasl

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"unicode/utf16"
)

func lookup(_ context.Context, user string) (Account, bool) {
	account, ok := map[string]Account{"alice": {"s3cret", "alice", true}, "token": {"s3cret", "owner", false}}[user]
	return account, ok
}

func as(mechanism, user, password, actAs string) Client {
	return Client{Mechanism: mechanism, User: user, Password: password, ActAs: actAs}
}

// login returns the identity, or the error's text. The client's last response is edited on the way.
func login(t *testing.T, c Client, edit ...string) string {
	client, err := c.Begin(t.Context(), "any.host")
	if err != nil {
		return err.Error()
	}
	server := (&Server{Mechanism: c.Mechanism, Lookup: lookup}).Begin(c.Mechanism, nil)
	var challenge []byte
	var who *Identity
	for {
		response, done, err := client(challenge)
		if err == nil && who == nil {
			challenge, who, err = server(t.Context(), []byte(strings.NewReplacer(edit...).Replace(string(response))))
		}
		if err != nil {
			return err.Error()
		}
		if done {
			return fmt.Sprint(*who)
		}
	}
}

func TestLogins(t *testing.T) {
	alice := as(Digest, "alice", "s3cret", "")
	for _, c := range []struct {
		client Client
		edit   []string
		want   string
	}{
		{as(Plain, "anyone", "", ""), nil, "{anyone }"},
		{as(Plain, "alice", "s3cret", "alice"), nil, "{alice }"},
		{as(Plain, "alice", "s3cret", "bob"), nil, "may not act as"},
		{as(Plain, "", "s3cret", ""), nil, "malformed"},
		{alice, nil, "{alice }"},
		{as(Digest, "alice", "s3cret", `b"o\b`), nil, `{b"o\b alice}`},
		{as(Digest, "token", "s3cret", ""), nil, "{owner }"},
		{as(Digest, "token", "s3cret", "bob"), nil, "may not act as"},
		{as(Digest, "alice", "s3cret!", ""), nil, "wrong password"},
		{as(Digest, "eve", "", ""), nil, "neither a user"},
		{alice, []string{"qop=auth", "qop=auth,authzid=root"}, "wrong password"},
		{alice, []string{"qop=auth", "qop=auth-conf"}, "quality of protection"},
		{alice, []string{"qop=auth", "qop=auth,QOP=auth"}, "repeated"},
		{alice, []string{`,nonce="`, `,nonce="old`}, "another challenge"},
		{alice, []string{"nc=00000001", "nc=00000002"}, "another challenge"},
		{alice, []string{service, "imap"}, "not for the service"},
	} {
		if got := login(t, c.client, c.edit...); !strings.Contains(got, c.want) || strings.Contains(got, "s3cret") {
			t.Errorf("%v with %q: got %s, want %s", c.client, c.edit, got, c.want)
		}
	}
}

func TestDigestsOfRFC2831(t *testing.T) {
	d := directives{"realm": "elwood.innosoft.com", "nonce": "OA6MG9tEQGm2hh", "cnonce": "OA6MHXh6VqTrRk", "digest-uri": "imap/elwood.innosoft.com"}
	if client, server := d.digests("chris", "secret"); client != "d388dad90d4bbd760a152321f2143af7" || server != "ea40f60335c427b5527b84dbabcdfffd" {
		t.Error(client, server)
	}
}

// FuzzMechanisms checks that nothing gets past DIGEST-MD5 without the password, and that directives survive quoting.
func FuzzMechanisms(f *testing.F) {
	f.Add([]byte(`username="alice", realm="localhost",nonce="n",cnonce="\"",nc=00000001,digest-uri="storm_thrift_server/h",response=0`))
	f.Add([]byte("\x00alice\x00password"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, who, err := (&digestServer{lookup, "n"}).step(t.Context(), data); err == nil {
			t.Fatal("logged in as", who)
		}
		if _, done, _ := (&digestClient{Client: &Client{}, started: true}).step(data); done {
			t.Fatal("the client needed no proof")
		}
		if _, who, err := acceptPlain(t.Context(), data); err == nil && (who.Principal == "" || who.Real != "") {
			t.Fatal("PLAIN gave", who)
		}
		if d, err := parseDirectives([]byte(`a="` + quoter.Replace(string(data)) + `"`)); err != nil || d["a"] != string(data) {
			t.Fatal(d, err)
		}
	})
}

const sampleJAAS = `/* Storm's
   logins */
Other { com.sun.security.auth.module.Krb5LoginModule required keyTab="${user.home}/k"; };
StormServer { // it's "ours"
  org.example.DigestLoginModule REQUIRED
  user_zoë = "pä//ss/*;}"
  user_bob='a\"\'\\\t\101\q' debug=true user_old=first;
  Second optional "user_a@b"="" user_old=last;
};
`

func TestJAASAsPeopleSaveIt(t *testing.T) {
	want := map[string]string{"user_zoë": "pä//ss/*;}", "user_bob": "a\"'\\\tAq", "debug": "true", "user_old": "last", "user_a@b": ""}
	wide := []byte("\xff\xfe")
	for _, unit := range utf16.Encode([]rune(sampleJAAS)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{
		sampleJAAS, "\ufeff" + strings.ReplaceAll(sampleJAAS, "\n", "\r\n"), strings.ReplaceAll(sampleJAAS, "\n", "\r"),
		string(wide), toLatin1(sampleJAAS),
	} {
		file, err := parseJAAS("f", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := file.Options("StormServer"); err != nil || !maps.Equal(got, want) || file.Locate("StormServer") != "f:4" {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestBadJAAS(t *testing.T) {
	for text, want := range map[string]string{
		"S {\nM required a=\"s3cret\n\";};":    "f:2: the quotation does not end",
		"S {\nM required a=x s3cret;};":        `f:2: expected "="`,
		"S {\nM required a=“s3cret”;};":        "f:2: expected a value in quotation marks",
		"S {\nM s3cret;};":                     "f:2: expected required",
		"S {\nM required a=s3cret\n};":         `f:3: expected an option or ";"`,
		"S {\nM required;}\n\n":                `f:2: expected ";"`,
		"S {};\nS {};":                         "f:2: the section of line 1 is repeated",
		"\n/* s3cret":                          "f:2: the comment does not end",
		"S {};":                                "f has no section S",
		"S {\nM required a=\"${s3cret}\";\n};": "f:2: the value refers to a JVM property",
	} {
		file, err := parseJAAS("f", []byte(text))
		if err == nil {
			_, err = file.Options("S")
		}
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

// FuzzJAAS checks that a file is either read or refused by its line, and never quoted.
func FuzzJAAS(f *testing.F) {
	f.Add(strings.ReplaceAll(sampleJAAS, "first", "s3cret"))
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := parseJAAS("f", []byte(text)); err != nil && (!strings.HasPrefix(err.Error(), "f:") || strings.Contains(err.Error(), "s3cret")) {
			t.Fatal(err)
		}
	})
}
