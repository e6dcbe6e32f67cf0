package topology

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// The supervisor rules for blobs. A supervisor fetches each into its cache, and links to it from the topology's
// directory. It links to a mapped one from each worker's directory too.

const (
	optionName   = "localname"
	resourcesDir = "resources/" // unpacked from the jar, and the only directory that both of the others have

	maxPathBytes = 1024 // well within a path's 4,096, with the supervisor's own directories
)

// What a supervisor itself puts in the two directories.
var (
	topologyFiles = regexp.MustCompile(`^((stormjar\.jar|stormcode\.ser|stormconf\.ser)(\.version|\.\d+)?|resources(\.\d+)?|shared_by_topology)$`)
	workerFiles   = []string{
		"artifacts", "heartbeats", "pids", "tmp",
		"storm-worker-script.sh", "launch_container.sh", "container.cid", "oci-config.json",
	}
)

func (in *inspection) blobOptions() {
	for _, key := range sortedKeys(in.blobs) {
		options, ok := in.blobs[key].(map[string]any)
		if !ok {
			in.refuse("%s: the options of blob %.250q must be a map, such as {}, not %s", keyBlobs, key, shown(in.blobs[key]))
		}
		for _, option := range []string{"uncompress", "workerRestart"} {
			if _, ok := options[option].(bool); !ok && options[option] != nil {
				in.refuse("%s: blob %.250q: %s must be true or false, without quotes, not %s", keyBlobs, key, option, shown(options[option]))
			}
		}
		if name, given := options[optionName]; given {
			if _, ok := name.(string); !ok {
				in.refuse("%s: blob %.250q: %s must be a string, not %s", keyBlobs, key, optionName, shown(name))
			}
		}
	}
}

func (in *inspection) blobKeys() {
	const noSymlinks = "storm.disable.symlinks"
	disabled := in.cluster.Bool(noSymlinks)
	check := func(where string, keys []string) {
		for _, key := range keys {
			if len(key) > maxKeyBytes {
				in.report(limitFileName.Errorf("%s: blob %.250q has a key of %d bytes; the limit for supervisors is %d", where, key, len(key), maxKeyBytes))
			}
			if disabled {
				in.refuse("%s: blob %.250q would reach workers as a symbolic link, and the cluster sets %s", where, key, noSymlinks)
			}
		}
	}
	check(keyBlobs, sortedKeys(in.blobs))
	check("dependency", DependencyKeys(in.Code))
}

// A link is the name under which a topology's workers find a blob.
type link struct {
	key, name string
	mapped    bool // or else only a dependency
}

func (l link) blame(err error) error {
	switch {
	case !l.mapped:
		return fmt.Errorf("dependency %.250q: its key %w", l.key, err)
	case l.name == l.key:
		return fmt.Errorf("%s: blob %.250q: its key, as its %s, %w", keyBlobs, l.key, optionName, err)
	}
	return fmt.Errorf("%s: blob %.250q: its %s %.100q %w", keyBlobs, l.key, optionName, l.name, err)
}

// allLinks returns one link for each blob. That of a dependency which is also mapped is the mapped one.
func (in *inspection) allLinks() []link {
	var links []link
	for _, key := range sortedSet(sortedKeys(in.blobs), DependencyKeys(in.Code)) {
		value, mapped := in.blobs[key]
		options, _ := value.(map[string]any)
		name, named := options[optionName].(string)
		if !named {
			name = key
		}
		links = append(links, link{key: key, name: name, mapped: mapped})
	}
	return links
}

func (in *inspection) links() {
	var usable []link
	keys := map[string]string{} // by clean name
	for _, l := range in.allLinks() {
		if err := l.check(); err != nil {
			in.report(l.blame(err))
			continue
		}
		name := path.Clean(l.name)
		if other, taken := keys[name]; taken {
			in.report(l.blame(fmt.Errorf("is also the name of blob %.250q", other)))
		}
		keys[name] = l.key
		usable = append(usable, l)
	}
	// A link below another would be made inside a cached archive, which other topologies share.
	for _, l := range usable {
		name := path.Clean(l.name)
		for i, r := range name {
			if r != '/' {
				continue
			}
			if other, taken := keys[name[:i]]; taken {
				in.report(l.blame(fmt.Errorf("is inside blob %.250q", other)))
				break
			}
		}
	}
}

// check applies the rules for one name alone. Its error continues a sentence about the name.
func (l link) check() error {
	if len(l.name) > maxPathBytes {
		return limitFileName.Errorf("is over the limit of %d bytes for a path", maxPathBytes)
	}
	elements := strings.Split(l.name, "/")
	name := path.Clean(l.name)
	switch {
	case strings.ContainsAny(l.name, "\x00"+del):
		return errors.New("has a NUL or DEL character")
	case slices.ContainsFunc(elements, func(e string) bool { return len(e) > maxFileName }):
		return limitFileName.Errorf("is over the limit of %d bytes for a file name", maxFileName)
	case name == "." || path.IsAbs(name) || slices.Contains(elements, ".."):
		return errors.New("must name a file inside the worker's directory")
	case strings.Contains(name, "/") && !strings.HasPrefix(name, resourcesDir):
		return errors.New("is in a directory that supervisors do not make")
	case topologyFiles.MatchString(name) || l.mapped && slices.Contains(workerFiles, name):
		return errors.New("is the name of one of the supervisor's own files")
	}
	return nil
}

func (in *inspection) lateLinks() {
	for _, l := range in.allLinks() {
		if strings.HasPrefix(path.Clean(l.name), resourcesDir) {
			in.report(l.blame(errors.New("is under " + resourcesDir + ", which only a submit can ask for")))
		}
	}
}
