package conf

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// secretEnding is how the name of a secret ends, be it a key, an environment variable or a JVM property.
const secretEnding = `(?i:password|passwd|passphrase|secret|auth\.payload|session[._-]?token|` +
	`secret[._-]?key|blowfish\.key|access[._-]?key(?:[._-]?id)?)`

var (
	secretName   = regexp.MustCompile(secretEnding + `$`)
	secretOption = regexp.MustCompile(`\s*\S*` + secretEnding + `=(?:"[^"]*"|'[^']*'|\S)*`)
)

// WithoutSecrets returns a copy of m that is fit for a reply. It leaves out whatever is named as a password, a secret,
// an access key or a ZooKeeper payload: keys, entries of nested maps, and the options in *.childopts. It also
// leaves out ZooKeeper digest identities, which are unsalted hashes of passwords.
func (m Map) WithoutSecrets() Map {
	out := make(Map, len(m))
	for key, v := range m {
		isHash := strings.HasSuffix(key, "ACL") && strings.HasPrefix(m.String(key), "digest:")
		if v, kept := scrub(key, plain(v)); kept && !isHash {
			out[key] = v
		}
	}
	return out
}

// ForTopologies returns what a topology may inherit of a daemon's conf. Secrets stay only in the defaults for
// topologies. Any other key that holds one is left out whole, so that a worker takes it from its own storm.yaml.
func (m Map) ForTopologies() Map {
	out := make(Map, len(m))
	for key, v := range m {
		v = plain(v)
		switch clean, kept := scrub(key, v); {
		case isTopologyDefault(key):
			out[key] = v
		case key == "nimbus.childopts" && !reflect.DeepEqual(v, defaults()[key]): // no worker reads it, and its secrets can have any name
		case kept && (isOptions(key) || reflect.DeepEqual(clean, v)):
			out[key] = clean
		}
	}
	return out
}

func isTopologyDefault(key string) bool {
	return hasPrefix(key, "topology.", "storm.topology.", "storm.zookeeper.topology.")
}

func isOptions(key string) bool { return strings.HasSuffix(key, "childopts") }

func hasPrefix(key string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// scrub returns a plain value without the secrets in it, or false if it is one.
func scrub(name string, v any) (clean any, kept bool) {
	switch v := v.(type) {
	case nil, bool:
		return v, true
	case map[string]any:
		entries := make(map[string]any, len(v))
		for key, item := range v {
			name := key
			if is[[]any](item) {
				name = "" // such as the groups of a user named "secret"
			}
			if item, kept := scrub(name, item); kept {
				entries[key] = item
			}
		}
		return entries, true
	case []any:
		items := make([]any, 0, len(v))
		for _, item := range v {
			// An item of a list of options is one option, spaces and all.
			text, _ := item.(string)
			if item, kept := scrub(name, item); kept && (!isOptions(name) || !secretOption.MatchString(text)) {
				items = append(items, item)
			}
		}
		return items, true
	case string:
		if isOptions(name) {
			return secretOption.ReplaceAllString(v, ""), true
		}
	}
	return v, v == "" || !secretName.MatchString(name)
}

// showable reports whether a message may quote a key's value. Nested values and JVM options never are, since a
// mistake in indentation or quoting can put a secret anywhere in them.
func showable(key string, v any) bool {
	if text, _ := v.(string); key == zkSchemeKey && strings.Contains(text, ":") {
		return false // the payload, in the wrong place
	}
	return !secretName.MatchString(key) && !strings.HasSuffix(key, "ACL") && !isOptions(key) &&
		!holdsMaps(v) && !secretMention.MatchString(marshal(v))
}

var secretMention = regexp.MustCompile(secretEnding + `\W*[:=]`)

// warnOfWithheld names the secrets that Storm's daemons do not read, since they must be meant for topologies.
func (l *loader) warnOfWithheld(s *Settings) {
	for _, key := range slices.Sorted(maps.Keys(s.Private)) {
		_, shared := s.Storm[key]
		if !shared && !hasPrefix(key, "storm.zookeeper.", "nimbus.", "supervisor.", "ui.", "logviewer.", "drpc.", "pacemaker.") {
			l.warnf("%s holds a secret, so topologies do not inherit it; workers read it from their supervisor's %s", l.where(key), mainFile)
		}
	}
}
