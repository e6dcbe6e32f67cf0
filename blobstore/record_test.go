package blobstore

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
)

func TestStoredFormOfARecord(t *testing.T) {
	r := &Record{
		Format: 1, Key: "dict", Revision: Revision{Generation: 1, Sequence: 42}, Operation: "op",
		Content: Content{Object: "000001-" + strings.Repeat("a", 32), Size: 9, SHA256: "ff", CRC32C: 7}, Version: 7,
		Meta: Meta{ACL: ACL{{User: true, Name: new("ops"), Rights: Read}, {Rights: All}}, Replication: 2},
		Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
	}
	const want = `{"format":1,"key":"dict","revision":{"generation":1,"sequence":42},"operation":"op",` +
		`"object":"000001-aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","size":9,"sha256":"ff","crc32c":7,"version":7,` +
		`"acl":[{"user":true,"name":"ops","rights":1},{"rights":7}],"replication":2,"time":"2026-01-02T03:04:05Z"}`
	if got := string(must(r.encode())); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if got, want := recordName(r), "records/000001-0000000000000042-6ab47d70854a8c690a0c2035be903f3d"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestVersionChangesExactlyWithTheBytes(t *testing.T) {
	a, collision := Content{Object: "a", SHA256: "a", CRC32C: 5}, Content{Object: "b", SHA256: "b", CRC32C: 5}
	first := Record{}.withContent(a)
	second := first.withContent(collision)
	same := second.withContent(Content{Object: "c", SHA256: "b", CRC32C: 5})
	if first.Version != 5 || second.Version == 5 || same.Version != second.Version || same.withContent(a).Version == same.Version {
		t.Errorf("versions %d, %d, %d", first.Version, second.Version, same.Version)
	}
}

func TestCheckKey(t *testing.T) {
	for _, key := range []string{"a", "a b\t.tar.gz", "词典-Größe", "..x", "g:a:1", "हिन्दी", strings.Repeat("k", 1024)} {
		ok(t, CheckKey(key))
	}
	for key, want := range map[string]string{
		"": "empty", "..": "directory", "a/b": "'/'", "a%b": "'%'", "a\n": `'\n'`, "\xff": "UTF-8", "😀": "😀",
		strings.Repeat("k", 1025): "1024",
	} {
		wantError(t, CheckKey(key), nil, want)
	}
}

func TestNormalizeACL(t *testing.T) {
	user := func(name string, rights Rights) Access { return Access{User: true, Name: &name, Rights: rights} }
	nameless := Access{User: true, Rights: Read}
	text := func(acl ACL) (entries []string) {
		for _, a := range acl {
			name := "?"
			if a.Name != nil {
				name = *a.Name
			}
			entries = append(entries, fmt.Sprintf("%s:%s:%d", map[bool]string{true: "u", false: "o"}[a.User], name, a.Rights))
		}
		return entries
	}
	for _, c := range []struct {
		acl          ACL
		caller, want string
	}{
		{nil, "", "o:?:7"},
		{ACL{{Rights: All}, {}}, "", "o:?:7"},
		{ACL{nameless, {Rights: Read}, user("", Read)}, "", "o:?:1 u::1 o:?:7"},
		{nil, "ann", "u:ann:4"},
		{ACL{nameless}, "ann", "u:ann:5"},
		{ACL{nameless, user("ann", Write), user("bob", Read)}, "ann", "u:ann:6 u:bob:1"},
	} {
		if got := strings.Join(text(must(c.acl.Normalize(c.caller, Admin))), " "); got != c.want {
			t.Errorf("%v for %q: got %s, want %s", text(c.acl), c.caller, got, c.want)
		}
	}
	wantError(t, errorOf(ACL{user("a", Read), user("a", Write)}.Normalize("", All)), ErrBadACL, "twice")
	wantError(t, errorOf(make(ACL, 5000).Normalize("", All)), ErrBadACL, "5000 entries")
}

func FuzzKeyBecomesAZnodeName(f *testing.F) {
	for _, key := range []string{"a", "tab\t", "𐐷", "a b.c"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		if CheckKey(key) != nil {
			return
		}
		name := escapeKey(key)
		if back, err := url.PathUnescape(name); err != nil || back != key || !coord.ValidName(name) {
			t.Errorf("%q became %q", key, name)
		}
	})
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add([]byte(`{"format":1,"key":"k","deleted":true}`))
	f.Add([]byte(`{"format":1,"key":"k","object":"../../etc"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, err := decodeRecord("fuzz", data); err == nil && !r.Deleted && strings.ContainsAny(r.Object, "./") {
			t.Errorf("accepted the object name %q", r.Object)
		}
	})
}
