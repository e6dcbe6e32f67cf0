package topology

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"
)

func wantRefusal(t *testing.T, err error, words ...string) {
	t.Helper()
	if _, ok := errors.AsType[*InvalidError](err); !ok {
		t.Fatalf("got %v, want an InvalidError", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not mention %q", err, word)
		}
	}
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"a", "word count-2_b", "größe", "単語", "e\u0301", "Ⅷ", "ｆｕｌｌ", strings.Repeat("x", maxNameBytes)} {
		if err := CheckName(name); err != nil {
			t.Errorf("CheckName(%q) = %v", name, err)
		}
	}
	for name, want := range map[string]string{
		"": "empty", "a/b": "'/'", "a.b": "'.'", "a:b": "':'", `a\b`: `'\\'`, "a\tb": `'\t'`, "a\n": `'\n'`,
		"a$": "'$'", "½": "'½'", "\ue000": "contains", "\ufffd": "contains", "𐐀": "ZooKeeper", "a\xff": "UTF-8",
		strings.Repeat("é", maxNameBytes/2+1): "limit",
	} {
		wantRefusal(t, CheckName(name), want)
	}
}

func TestLongestNameFitsABlobKey(t *testing.T) {
	most := strconv.FormatInt(math.MaxInt64, 10)
	if key := ConfKey(strings.Repeat("x", maxNameBytes) + "-" + most + "-" + most); len(key) > 1024 {
		t.Errorf("the key has %d bytes", len(key))
	}
}

func TestKeys(t *testing.T) {
	const id = "a-1-2"
	for key, want := range map[string]string{JarKey(id): "a-1-2-stormjar.jar", ConfKey(id): "a-1-2-stormconf.ser", CodeKey(id): "a-1-2-stormcode.ser"} {
		if got, ok := IDOfKey(key); key != want || got != id || !ok {
			t.Errorf("key %q (want %q) has id %q, %v", key, want, got, ok)
		}
	}
	for _, key := range []string{"", "dict", "-stormjar.jar", "a-stormjar.jar.old"} {
		if id, ok := IDOfKey(key); ok {
			t.Errorf("IDOfKey(%q) = %q", key, id)
		}
	}
}
