package topology

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const (
	keyClasspaths = "supervisor.worker.version.classpath.map"
	defaultsFile  = "defaults.yaml"
	settingsFile  = "storm.yaml"
)

// A release is the part of a Storm version that decides compatibility.
type release struct{ major, minor int }

var releasePrefix = regexp.MustCompile(`^([0-9]{1,9})[._-]+([0-9]{1,9})(?:[^0-9]|$)`)

func parseRelease(version string) (r release, ok bool) {
	m := releasePrefix.FindStringSubmatch(version)
	if m == nil {
		return r, false
	}
	r.major, _ = strconv.Atoi(m[1]) // nine digits always fit
	r.minor, _ = strconv.Atoi(m[2])
	return r, true
}

// Storms says which versions of Storm a cluster has, beyond its conf.
type Storms struct {
	// Supervisors has the versions that those report.
	Supervisors []string
	// Given has the keys of the cluster's conf that are not Nimbo's defaults.
	Given []string
}

// baseConf returns the conf beneath a topology built for the given Storm version.
//
// For Nimbo's own that is the cluster's. For another it is that of the installation that will run it, if this host has its
// files. If not, it is only what the operator has set, and each worker takes the rest from its own installation.
func baseConf(cluster conf.Map, storms Storms, version *string) (conf.Map, error) {
	classpaths := cluster.Map(keyClasspaths)
	installed := sortedSet(sortedKeys(classpaths), storms.others(classpaths))
	wanted := cmp.Or(cluster.String("supervisor.worker.default.version"), storms.usual())
	if version != nil {
		wanted = *version
	}
	chosen, err := chooseVersion(wanted, installed)
	if err != nil || chosen == wire.StormVersion {
		return cluster, err
	}
	base, err := readClasspath(classpaths.String(chosen))
	if errors.Is(err, errNotHere) {
		return storms.given(cluster), nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read Storm %s from the cluster's %s: %w", chosen, keyClasspaths, err)
	}
	return base.ForTopologies(), nil
}

// others returns the supervisors' versions of a major version that neither Nimbo nor the class paths have.
func (s Storms) others(classpaths conf.Map) []string {
	known := map[int]bool{}
	for _, version := range append(sortedKeys(classpaths), wire.StormVersion) {
		r, _ := parseRelease(version)
		known[r.major] = true
	}
	return slices.DeleteFunc(slices.Clone(s.Supervisors), func(version string) bool {
		r, ok := parseRelease(version)
		return !ok || known[r.major]
	})
}

// usual returns the version of a topology that names none, as those of Storm 1.0 do: Nimbo's, unless no supervisor has that.
func (s Storms) usual() string {
	if others := s.others(nil); len(others) > 0 && len(others) == len(s.Supervisors) {
		return slices.Min(others)
	}
	return wire.StormVersion
}

// given returns the operator's settings, and the default requests, by which Nimbo sizes workers.
func (s Storms) given(cluster conf.Map) conf.Map {
	base := conf.Map{}
	for _, key := range slices.Concat(s.Given, sortedKeys(componentKeys), []string{"nimbus.seeds"}) {
		if has(cluster, key) {
			base[key] = cluster[key]
		}
	}
	return base
}

// AbsentStorms says of each entry of the cluster's class paths that this host cannot read, why not.
func AbsentStorms(cluster conf.Map) (absent []string, broken []error) {
	classpaths := cluster.Map(keyClasspaths)
	for _, version := range sortedKeys(classpaths) {
		if _, ok := parseRelease(version); !ok {
			broken = append(broken, fmt.Errorf("%s has the key %q, which is not a version number", keyClasspaths, version))
		} else if _, err := readClasspath(classpaths.String(version)); errors.Is(err, errNotHere) {
			absent = append(absent, fmt.Sprintf("%s: Storm %s: %v", keyClasspaths, version, err))
		} else if err != nil {
			broken = append(broken, fmt.Errorf("%s: Storm %s: %w", keyClasspaths, version, err))
		}
	}
	return absent, broken
}

// chooseVersion picks, from Nimbus's own version and the installed ones of the
// wanted major version, the nearest at or above it, or else the nearest below.
// Nimbus's own wins a tie.
func chooseVersion(wanted string, installed []string) (string, error) {
	want, ok := parseRelease(wanted)
	if !ok {
		return "", fmt.Errorf("the topology's Storm version %.40q is not a version number", wanted)
	}
	candidates := append([]string{wire.StormVersion}, installed...)
	byMinor := map[int]string{}
	for _, version := range slices.Backward(candidates) {
		r, ok := parseRelease(version)
		if !ok {
			return "", fmt.Errorf("the cluster's %s has the key %q, which is not a version number", keyClasspaths, version)
		}
		if r.major == want.major {
			byMinor[r.minor] = version
		}
	}
	minors := sortedKeys(byMinor)
	if len(minors) == 0 {
		return "", fmt.Errorf("the topology is for Storm %.40s, but no supervisor runs that, and Nimbo knows only of %s; "+
			"start one that does, or add the version to %s", wanted, strings.Join(candidates, ", "), keyClasspaths)
	}
	i, _ := slices.BinarySearch(minors, want.minor)
	return byMinor[minors[min(i, len(minors)-1)]], nil
}

var errNotHere = errors.New("it is not on this host")

// readClasspath returns the first defaults.yaml on a Java classpath, overlaid
// by the first storm.yaml.
func readClasspath(classpath string) (conf.Map, error) {
	found := map[string]conf.Map{}
	for _, entry := range filepath.SplitList(classpath) {
		paths, err := expandWildcard(entry)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, path := range paths {
			if err := searchEntry(path, found); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	if found[defaultsFile] == nil {
		return nil, fmt.Errorf("%w: a directory of %q is missing, or none has a %s", errNotHere, classpath, defaultsFile)
	}
	return found[defaultsFile].With(found[settingsFile]), nil
}

// expandWildcard turns dir/* into the jars in dir.
func expandWildcard(entry string) ([]string, error) {
	if filepath.Base(entry) != "*" {
		return []string{entry}, nil
	}
	dir := filepath.Dir(entry)
	files, err := os.ReadDir(dir)
	var jars []string
	for _, f := range files {
		if strings.EqualFold(filepath.Ext(f.Name()), ".jar") {
			jars = append(jars, filepath.Join(dir, f.Name()))
		}
	}
	return jars, err
}

// searchEntry adds to found the files that a directory or archive has and
// found lacks. Like Java, it skips an entry that is neither.
func searchEntry(path string, found map[string]conf.Map) error {
	info, err := os.Stat(path)
	switch ext := strings.ToLower(filepath.Ext(path)); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return search(os.DirFS(path), found)
	case ext != ".jar" && ext != ".zip":
		return nil
	}
	archive, err := zip.OpenReader(path)
	if err != nil {
		return err
	}
	return errors.Join(search(archive, found), archive.Close())
}

func search(fsys fs.FS, found map[string]conf.Map) error {
	for _, name := range []string{defaultsFile, settingsFile} {
		if _, ok := found[name]; ok {
			continue
		}
		data, err := fs.ReadFile(fsys, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if found[name], err = conf.ParseYAML(name, data); err != nil {
			return err
		}
	}
	return nil
}
