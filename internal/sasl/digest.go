package sasl

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/encoding/charmap"
)

// This is DIGEST-MD5 of RFC 2831, with the quality of protection "auth" and without subsequent authentication.

const (
	service  = "storm_thrift_server"
	realm    = "localhost" // as Storm's
	firstUse = "00000001"
)

type digestServer struct {
	lookup func(ctx context.Context, user string) (Account, bool)
	nonce  string
}

func (s *digestServer) step(ctx context.Context, response []byte) ([]byte, *Identity, error) {
	if s.nonce == "" { // an initial response could only ask to resume, and may be ignored
		s.nonce = rand.Text()
		return fmt.Appendf(nil, `realm="%s",nonce="%s",qop="auth",charset=utf-8,algorithm=md5-sess`, realm, s.nonce), nil, nil
	}
	d, err := parseDirectives(response)
	if err == nil {
		err = s.check(d)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("bad DIGEST-MD5 response: %w", err)
	}
	user := d["username"]
	if d["charset"] == "" {
		user, _ = charmap.ISO8859_1.NewDecoder().String(user) // every byte is a character
	}
	account, known := s.lookup(ctx, user)
	want, proof := d.digests(user, account.Password)
	switch matches := equal(d["response"], want); {
	case !known || account.Principal == "":
		return nil, nil, fmt.Errorf("%.64q is neither a user nor a valid worker token", user)
	case !matches:
		return nil, nil, fmt.Errorf("wrong password for %.64q", account.Principal)
	}
	who := &Identity{Principal: account.Principal}
	if actAs := d["authzid"]; actAs != "" && actAs != user && actAs != account.Principal {
		if !account.MayImpersonate {
			return nil, nil, fmt.Errorf("a worker token of %.64q may not act as %.64q", account.Principal, actAs)
		}
		who = &Identity{Principal: actAs, Real: account.Principal}
	}
	return []byte("rspauth=" + proof), who, nil
}

func (s *digestServer) check(d directives) error {
	switch {
	case d["username"] == "" || d["cnonce"] == "":
		return errors.New("it lacks the username or the cnonce")
	case d["nonce"] != s.nonce || d["nc"] != firstUse || d["realm"] != realm:
		return errors.New("it answers another challenge")
	case cmp.Or(d["qop"], "auth") != "auth":
		return errors.New(`the only quality of protection is "auth"`)
	case !strings.EqualFold(cmp.Or(d["charset"], "utf-8"), "utf-8"):
		return errors.New("the only charset is utf-8")
	case !strings.HasPrefix(d["digest-uri"], service+"/"): // a Nimbus cannot know all the names that lead to it
		return errors.New("it is not for the service " + service)
	}
	return nil
}

type digestClient struct {
	*Client
	uri     string
	started bool
	proof   string // what the server has to send
}

func (c *digestClient) step(challenge []byte) ([]byte, bool, error) {
	if !c.started {
		c.started = true
		return nil, false, nil
	}
	offer, err := parseDirectives(challenge)
	switch {
	case err != nil:
		return nil, false, fmt.Errorf("bad DIGEST-MD5 challenge: %w", err)
	case c.proof == "":
		response, err := c.answer(offer)
		return response, false, err
	case !equal(offer["rspauth"], c.proof):
		return nil, false, errors.New("the server did not prove that it knows the password")
	}
	return nil, true, nil
}

func (c *digestClient) answer(offer directives) ([]byte, error) {
	qops := strings.Fields(strings.ReplaceAll(cmp.Or(offer["qop"], "auth"), ",", " "))
	if offer["nonce"] == "" || !strings.EqualFold(offer["charset"], "utf-8") || !slices.Contains(qops, "auth") {
		return nil, errors.New(`the DIGEST-MD5 challenge lacks a nonce, UTF-8 or the quality of protection "auth"`)
	}
	d := directives{"realm": offer["realm"], "nonce": offer["nonce"], "cnonce": rand.Text(), "digest-uri": c.uri, "username": c.User}
	if c.ActAs != "" {
		d["authzid"] = c.ActAs
	}
	var digest string
	digest, c.proof = d.digests(c.User, c.Password)
	response := fmt.Appendf(nil, "charset=utf-8,nc=%s,qop=auth,response=%s", firstUse, digest)
	for name, value := range d {
		response = fmt.Appendf(response, `,%s="%s"`, name, quoter.Replace(value))
	}
	return response, nil
}

// directives are the name=value pairs of a challenge or response.
type directives map[string]string

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// digests returns what the client and the server each send to show that they know the password.
func (d directives) digests(user, password string) (client, server string) {
	secret := md5.Sum([]byte(toLatin1(user) + ":" + toLatin1(d["realm"]) + ":" + toLatin1(password)))
	a1 := string(secret[:]) + ":" + d["nonce"] + ":" + d["cnonce"]
	if actAs, ok := d["authzid"]; ok {
		a1 += ":" + actAs
	}
	hash := func(s string) string { return fmt.Sprintf("%x", md5.Sum([]byte(s))) }
	prefix := strings.Join([]string{hash(a1), d["nonce"], firstUse, d["cnonce"], "auth", ""}, ":")
	return hash(prefix + hash("AUTHENTICATE:"+d["digest-uri"])), hash(prefix + hash(":"+d["digest-uri"]))
}

func parseDirectives(data []byte) (directives, error) {
	const space = " \t\r\n"
	d := directives{}
	for rest := string(data); ; {
		if rest = strings.TrimLeft(rest, space+","); rest == "" {
			return d, nil
		}
		name, after, ok := strings.Cut(rest, "=")
		if name = strings.ToLower(strings.TrimRight(name, space)); !ok || name == "" || strings.ContainsAny(name, space+`,"`) {
			return nil, errors.New("expected name=value")
		}
		var value string
		if after, quoted := strings.CutPrefix(strings.TrimLeft(after, space), `"`); !quoted {
			value, rest, _ = strings.Cut(after, ",")
			value = strings.TrimRight(value, space)
		} else if value, rest, ok = unquote(after); !ok {
			return nil, errors.New("a quotation does not end")
		}
		if _, repeated := d[name]; repeated {
			return nil, errors.New("a directive is repeated")
		}
		d[name] = value
	}
}

// unquote reads up to a closing quotation mark.
func unquote(s string) (value, rest string, ok bool) {
	var out []byte
	for i := 0; i < len(s); i++ {
		if s[i] == '"' {
			return string(out), s[i+1:], true
		}
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		out = append(out, s[i])
	}
	return "", "", false
}

// toLatin1 converts s if it can, as the RFC demands before hashing.
func toLatin1(s string) string {
	if converted, err := charmap.ISO8859_1.NewEncoder().String(s); err == nil {
		return converted
	}
	return s
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
