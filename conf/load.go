package conf

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

const (
	mainFile = "storm.yaml"
	authFile = "storm-cluster-auth.yaml"
)

//go:embed defaults.yaml
var defaultsYAML []byte

// defaults is shared: copy it before handing it out.
var defaults = sync.OnceValue(func() Map {
	l, err := parseYAML("defaults.yaml", defaultsYAML)
	if err != nil {
		panic(err)
	}
	return l.values
})

// Source is what the command line says about configuration.
type Source struct {
	File      string   // --config, read instead of storm.yaml
	Overrides []string // -c key=value
}

// LoadNimbus reads a daemon's configuration from $STORM_CONF_DIR, or else
// $STORM_HOME/conf. Storm's defaults are overlaid by storm.yaml or src.File, then
// src.Overrides, then storm-cluster-auth.yaml. The error lists every problem, one
// to a line, settings that Nimbo cannot honour included.
func LoadNimbus(src Source) (*Settings, error) { return nimbusLoader(src).settings() }

func nimbusLoader(src Source) *loader {
	l := newLoader(true)
	l.useClusterDir()
	l.addSource(src)
	if auth := l.inDir(authFile); auth != "" {
		l.addFile(auth)
	} else if beside := filepath.Join(filepath.Dir(src.File), authFile); src.File != "" && exists(beside) {
		l.warnf("%s is not read, because STORM_CONF_DIR does not name its directory", beside)
	}
	if !l.unreadable && l.user.values[storeURLKey] == nil {
		l.failf(storeURLKey, "is not set; set it to s3://bucket/prefix or file:///dir in %s or with -c", mainFile)
	}
	return l
}

// LoadClient reads a client's configuration: from ~/.storm if that holds a
// storm.yaml, or else from the daemons' directory, without its
// storm-cluster-auth.yaml. It refuses only what a client cannot honour.
func LoadClient(src Source) (*Settings, error) {
	l := newLoader(false)
	if home, err := os.UserHomeDir(); err == nil && exists(filepath.Join(home, ".storm", mainFile)) {
		l.dir = l.absolute(filepath.Join(home, ".storm"))
	} else {
		l.useClusterDir()
	}
	l.addSource(src)
	return l.settings()
}

// FromMap is LoadNimbus for Storm's defaults overlaid by m. It reads no file, and
// does not require nimbo.store.url.
func FromMap(m Map) (*Settings, error) {
	l := newLoader(true)
	l.add(layer{values: m}, nil)
	return l.settings()
}

// A loader gathers layers, and every problem with them.
type loader struct {
	daemon     bool
	dir        string
	user       layer // all but the defaults
	values     Map   // user over the defaults, without the values of a wrong type
	unreadable bool  // user is incomplete
	errs       []error
	refused    []string // the keys that errs blame
	warnings   []string
}

func newLoader(daemon bool) *loader {
	return &loader{daemon: daemon, user: layer{Map{}, map[string]string{}}}
}

func (l *loader) useClusterDir() {
	if dir := os.Getenv("STORM_CONF_DIR"); dir != "" {
		l.dir = l.absolute(dir)
		if !isDir(dir) {
			l.add(layer{}, fmt.Errorf("STORM_CONF_DIR is %s, which is not a directory", dir))
			l.dir = ""
		}
	} else if home := os.Getenv("STORM_HOME"); home != "" && isDir(filepath.Join(home, "conf")) {
		l.dir = l.absolute(filepath.Join(home, "conf"))
	}
}

func (l *loader) addSource(src Source) {
	if src.File != "" {
		file := cmp.Or(l.inDir(src.File), src.File)
		if l.addFile(file) == 0 && !l.unreadable {
			l.add(layer{}, fmt.Errorf("%s: the file given with --config holds no settings", file))
		}
	} else if file := l.inDir(mainFile); file != "" {
		l.addFile(file)
	}
	values, err := ParseOverrides(src.Overrides)
	origins := map[string]string{}
	for key := range values {
		origins[key] = "-c"
	}
	l.add(layer{values, origins}, err)
}

// inDir returns the path of a file in the conf directory, or "" if there is none.
func (l *loader) inDir(name string) string {
	if file := filepath.Join(l.dir, name); l.dir != "" && filepath.IsLocal(name) && exists(file) {
		return file
	}
	return ""
}

// addFile returns how many keys the file sets.
func (l *loader) addFile(name string) int {
	var file layer
	data, err := textfile.Load(name, maxFileMiB)
	if err == nil {
		file, err = parseYAML(name, data)
	}
	l.add(file, err)
	return len(file.values)
}

func (l *loader) add(over layer, err error) {
	maps.Copy(l.user.values, over.values)
	maps.Copy(l.user.origins, over.origins)
	if err != nil {
		l.errs, l.unreadable = append(l.errs, err), true
	}
}

// where names a key together with the place that set it.
func (l *loader) where(key string) string {
	if origin := l.user.origins[key]; origin != "" {
		return origin + ": " + key
	}
	return key
}

// failf records a problem; the format continues a sentence that starts with key.
func (l *loader) failf(key, format string, args ...any) {
	l.errs = append(l.errs, errors.New(l.where(key)+" "+fmt.Sprintf(format, args...)))
	l.refused = append(l.refused, key)
}

func (l *loader) warnf(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

func (l *loader) absolute(path string) string {
	abs, err := filepath.Abs(path)
	if err != nil {
		l.errs = append(l.errs, fmt.Errorf("resolve %s: %w", path, err))
	}
	return abs
}

// exists is also true for a dangling link and a file that we may not look at, so
// that reading it fails aloud.
func exists(name string) bool {
	_, err := os.Lstat(name)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

func isDir(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}
