package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/config"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

const (
	usualConfig = "/etc/krb5.conf"
	maxFileMiB  = 8
	// maxIncludes bounds the files of one configuration, which may include themselves.
	maxIncludes = 1000
)

// Config is a krb5.conf.
type Config struct {
	library *config.Config
	// cache is its default_ccache_name.
	cache string
}

// The settings that are passed on. The library refuses values of several others that are valid, and has no use for them.
var (
	usedDefaults = []string{"default_realm", "clockskew", "dns_lookup_kdc", "udp_preference_limit", "ticket_lifetime", "canonicalize"}
	includeLine  = regexp.MustCompile(`^(include|includedir)\s+(.+)$`)
	includedName = regexp.MustCompile(`^([\w-]+|[^.].*\.conf)$`)
)

// LoadConfig reads the given file, or else those in KRB5_CONFIG, or else /etc/krb5.conf if there is one.
func LoadConfig(path string) (c *Config, err error) {
	files := filepath.SplitList(cmp.Or(path, os.Getenv("KRB5_CONFIG")))
	if _, err := os.Stat(usualConfig); len(files) == 0 && !errors.Is(err, fs.ErrNotExist) {
		files = []string{usualConfig}
	}
	p := &profile{defaults: map[string]string{}, domains: map[string]string{}, kdcs: map[string][]string{}}
	for _, file := range files {
		if err := p.read(file); err != nil {
			return nil, err
		}
	}
	defer guard("krb5.conf", &err)
	library, err := config.NewFromString(p.String())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", strings.Join(files, ", "), err)
	}
	library.LibDefaults.DefaultTktEnctypeIDs = ciphers
	library.LibDefaults.DefaultTGSEnctypeIDs = ciphers
	return &Config{library: library, cache: p.defaults["default_ccache_name"]}, nil
}

// A profile is what Nimbo uses of several files. As in MIT's library, a setting's first value counts. The library would
// ignore includes, and keep only the last of two sections with one name.
type profile struct {
	defaults, domains map[string]string
	kdcs              map[string][]string // by realm
	files             int
}

func (p *profile) read(path string) error {
	if p.files++; p.files > maxIncludes {
		return fmt.Errorf("%s: the includes go round in a circle", path)
	}
	data, err := textfile.Load(path, maxFileMiB)
	if err != nil {
		return err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var place []string // the section, and the braces that are open
	var lastKey string // whose brace may be on the next line
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		key, value, _ := strings.Cut(line, "=")
		key = strings.TrimSpace(key)
		value = strings.Trim(value, " \t\"")
		switch include := includeLine.FindStringSubmatch(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
		case include != nil:
			if err := p.include(include[2], include[1] == "includedir"); err != nil {
				return fmt.Errorf("%s: %s: %w", path, include[1], err)
			}
		case line[0] == '[':
			section, _, _ := strings.Cut(line[1:], "]")
			place = []string{strings.TrimSpace(section)}
		case line[0] == '}' && len(place) > 1:
			place = place[:len(place)-1]
		case line[0] == '{':
			place = append(place, lastKey)
		case strings.HasPrefix(value, "{"):
			place = append(place, key)
		default:
			p.set(place, key, value)
			lastKey = key
		}
	}
	return nil
}

func (p *profile) include(path string, isDir bool) error {
	if !isDir {
		return p.read(path)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if err == nil && !entry.IsDir() && includedName.MatchString(entry.Name()) {
			err = p.read(filepath.Join(path, entry.Name()))
		}
	}
	return err
}

func (p *profile) set(place []string, key, value string) {
	switch {
	case slices.Equal(place, []string{"libdefaults"}):
		p.defaults[key] = cmp.Or(p.defaults[key], value)
	case slices.Equal(place, []string{"domain_realm"}):
		p.domains[key] = cmp.Or(p.domains[key], value)
	case len(place) == 2 && place[0] == "realms" && key == "kdc":
		p.kdcs[place[1]] = append(p.kdcs[place[1]], strings.TrimPrefix(strings.TrimPrefix(value, "tcp/"), "udp/"))
	}
}

// String returns one plain file. Like Java, it looks in DNS for a realm that lists no KDC, and unless
// told otherwise it uses TCP, which has room for large tickets.
func (p *profile) String() string {
	lines := []string{"[libdefaults]", "dns_lookup_kdc = true", "udp_preference_limit = 1"}
	for _, key := range usedDefaults {
		if value := p.defaults[key]; value != "" {
			lines = append(lines, key+" = "+value)
		}
	}
	lines = append(lines, "[realms]", "")
	for _, realm := range slices.Sorted(maps.Keys(p.kdcs)) {
		lines = append(lines, realm+" = {", "kdc = "+strings.Join(p.kdcs[realm], "\nkdc = "), "}")
	}
	lines = append(lines, "[domain_realm]", "")
	for domain, realm := range p.domains {
		lines = append(lines, domain+" = "+realm)
	}
	return strings.Join(lines, "\n")
}

// knows reports whether the configuration names a realm.
func (c *Config) knows(realm string) bool {
	return realm == c.library.LibDefaults.DefaultRealm || slices.ContainsFunc(c.library.Realms, func(r config.Realm) bool { return r.Realm == realm })
}
