package conf

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

// A layer is one source of settings, or several overlaid.
type layer struct {
	values  Map
	origins map[string]string // where each key was set: "file:line" or "-c"
}

// maxFileMiB is above the 3 Mi characters that Storm reads.
const maxFileMiB = 8

// Aliases can refer to themselves, or multiply a small file into a huge value.
const (
	maxDepth    = 100
	maxExpanded = 2 * maxFileMiB << 20
	nodeCost    = 16
)

// ParseYAML reads the text of a file as Storm does. Errors give the name and the line.
func ParseYAML(name string, data []byte) (Map, error) {
	l, err := parseYAML(name, data)
	return l.values, err
}

// parseYAML reads a file as Storm does. Beside an error it returns the keys that
// it could read, so that their problems are reported in the same run.
func parseYAML(name string, data []byte) (layer, error) {
	l := layer{Map{}, map[string]string{}}
	text, err := textfile.Decode(data)
	if err != nil {
		return l, fmt.Errorf("%s: %w", name, err)
	}
	r := &yamlReader{name: name, lossy: !utf8.Valid(data), budget: maxExpanded}
	root, err := r.document(strings.ToValidUTF8(text, string(utf8.RuneError))) // such bytes do no harm in a comment
	if err != nil || root == nil {
		return l, err
	}
	entries, err := r.entries(root, 0)
	if err != nil {
		return l, r.locate(err, "")
	}
	var errs []error
	for _, e := range entries {
		v, err := r.value(e.value, 1)
		if strings.ContainsFunc(e.name, isDisguised) {
			err = nodeError{e.line, fmt.Errorf("the key %+q has an invisible character or a typographic quote; retype it", e.name)}
		}
		if hidesValue(e.name) {
			e.name = keyLike.FindString(e.name)
			err = nodeError{e.line, errors.New(`the key runs into its value; write "key: value", with a space after the colon`)}
		}
		if err == nil {
			l.values[e.name], l.origins[e.name] = v, fmt.Sprintf("%s:%d", name, e.line)
		} else if errs = append(errs, r.locate(err, e.name)); r.budget < 0 {
			break
		}
	}
	return l, errors.Join(errs...)
}

// hidesValue finds a key that has swallowed a secret, which messages about the key would then show.
func hidesValue(key string) bool {
	name := strings.TrimRight(keyLike.FindString(key), ":=")
	return name != key && secretName.MatchString(name)
}

// isDisguised finds what pasting from a web page leaves in a key, which would
// then look right and have no effect.
func isDisguised(r rune) bool {
	return r >= utf8.RuneSelf && unicode.In(r, unicode.Zs, unicode.Cf, unicode.Pi, unicode.Pf)
}

type yamlReader struct {
	name   string
	lossy  bool // U+FFFD stands for bytes that could not be decoded
	budget int
}

type nodeError struct {
	line  int
	cause error
}

func (e nodeError) Error() string { return e.cause.Error() }

func (r *yamlReader) locate(err error, key string) error {
	var at nodeError
	errors.As(err, &at)
	if key != "" {
		return fmt.Errorf("%s:%d: %s: %w", r.name, at.line, key, err)
	}
	return fmt.Errorf("%s:%d: %w", r.name, at.line, err)
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// document returns the file's top-level map, or nil if the file is empty.
func (r *yamlReader) document(text string) (*yaml.Node, error) {
	var root *yaml.Node
	for dec := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, r.syntaxError(text, err)
		}
		switch n := doc.Content[0]; {
		case n.ShortTag() == "!!null":
		case root != nil:
			return nil, fmt.Errorf(`%s:%d: a second YAML document starts here; remove the "---"`, r.name, doc.Line)
		case n.Kind != yaml.MappingNode:
			return nil, fmt.Errorf(`%s:%d: expected lines of "key: value", with a space after the colon`, r.name, n.Line)
		default:
			root = n
		}
	}
}

// syntaxError finds the line itself, because the library often names the line
// before the enclosing map: it is the first one with which the text gives err.
func (r *yamlReader) syntaxError(text string, err error) error {
	lines := strings.SplitAfter(text, "\n")
	line := sort.Search(len(lines)-1, func(i int) bool {
		dec := yaml.NewDecoder(strings.NewReader(strings.Join(lines[:i+1], "")))
		for {
			if got := dec.Decode(new(yaml.Node)); got != nil {
				return got.Error() == err.Error()
			}
		}
	})
	cause := yamlErrorPrefix.ReplaceAllString(err.Error(), "")
	if strings.HasPrefix(cause, "unknown anchor") { // The library quotes the name, which may be a password.
		cause = `unknown anchor; quote a value that starts with "*"`
	}
	return fmt.Errorf("%s:%d: invalid YAML: %s%s", r.name, line+1, cause, syntaxHint(lines[line], cause))
}

func syntaxHint(line, cause string) string {
	switch line = strings.TrimLeft(line, " "); {
	case strings.HasPrefix(line, "\t"):
		return "; indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		return "; remove the Markdown fence"
	case strings.ContainsFunc(line, isDisguised):
		return "; retype the line, which has a no-break space, a typographic quote or the like"
	case strings.Contains(cause, "expected") || strings.Contains(cause, "mapping values"):
		return "; check the indentation, quotes and colons here and just above"
	}
	return ""
}

type entry struct {
	name  string
	line  int
	value *yaml.Node
}

// entries lists a map's entries so that, of two with one name, the later wins:
// own keys beat merged ones, and an earlier merge beats a later one.
func (r *yamlReader) entries(n *yaml.Node, depth int) ([]entry, error) {
	var merged, own []entry
	for i := 0; i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		if key.ShortTag() == "!!merge" {
			more, err := r.merge(value, depth+1)
			if err != nil {
				return nil, err
			}
			merged = append(more, merged...)
			continue
		}
		k, err := r.value(key, depth+1)
		if err != nil {
			return nil, err
		}
		name, ok := scalarText(k)
		if !ok {
			return nil, nodeError{key.Line, errors.New("a key must be a string; quote it, or fill in the template that left it")}
		}
		own = append(own, entry{name, key.Line, value})
	}
	return append(merged, own...), nil
}

func (r *yamlReader) merge(n *yaml.Node, depth int) ([]entry, error) {
	if err := r.spend(n, depth); err != nil {
		return nil, err
	}
	switch n.Kind {
	case yaml.AliasNode:
		return r.merge(n.Alias, depth+1)
	case yaml.MappingNode:
		return r.entries(n, depth)
	case yaml.SequenceNode:
		var all []entry
		for _, item := range slices.Backward(n.Content) {
			more, err := r.merge(item, depth+1)
			if err != nil {
				return nil, err
			}
			all = append(all, more...)
		}
		return all, nil
	default:
		return nil, nodeError{n.Line, errors.New(`"<<" takes a map or a list of maps`)}
	}
}

func (r *yamlReader) spend(n *yaml.Node, depth int) error {
	if r.budget -= nodeCost + len(n.Value); r.budget < 0 {
		return nodeError{n.Line, errors.New("the file is too large once its aliases are expanded")}
	}
	if depth > maxDepth {
		return nodeError{n.Line, fmt.Errorf("the value contains itself, or is nested more than %d deep", maxDepth)}
	}
	return nil
}

func (r *yamlReader) value(n *yaml.Node, depth int) (any, error) {
	if err := r.spend(n, depth); err != nil {
		return nil, err
	}
	switch tag := n.ShortTag(); {
	case n.Kind == yaml.AliasNode:
		return r.value(n.Alias, depth+1)
	case n.Kind == yaml.SequenceNode && tag == "!!seq":
		return r.list(n, depth)
	case n.Kind == yaml.MappingNode && tag == "!!map":
		return r.mapping(n, depth)
	case n.Kind != yaml.ScalarNode:
		return nil, nodeError{n.Line, unsupportedTag(tag)}
	}
	v, err := r.scalar(n)
	if err != nil {
		return nil, nodeError{n.Line, err}
	}
	return v, nil
}

func (r *yamlReader) list(n *yaml.Node, depth int) (any, error) {
	list := make([]any, len(n.Content))
	for i, item := range n.Content {
		var err error
		if list[i], err = r.value(item, depth+1); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func (r *yamlReader) mapping(n *yaml.Node, depth int) (any, error) {
	entries, err := r.entries(n, depth)
	if err != nil {
		return nil, err
	}
	m := make(map[string]any, len(entries))
	for _, e := range entries {
		if m[e.name], err = r.value(e.value, depth+1); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (r *yamlReader) scalar(n *yaml.Node) (any, error) {
	text, tag := n.Value, n.ShortTag()
	switch {
	case r.lossy && strings.ContainsRune(text, utf8.RuneError):
		return nil, errors.New("the text is not UTF-8; save the file as UTF-8")
	case n.Style == 0:
		return plainScalar(text)
	case tag == "!!str":
		return text, nil
	case tag == "!!float":
		return parseFloat(text)
	}
	v, err := plainScalar(strings.ToLower(text))
	if err == nil && (tag == "!!int" && yamlInt.MatchString(text) || tag == "!!bool" && is[bool](v) || tag == "!!null" && v == nil) {
		return v, nil
	}
	if standardTag.MatchString(tag) {
		return nil, fmt.Errorf("the value cannot be read as %s", tag)
	}
	return nil, unsupportedTag(tag)
}

var standardTag = whole(`!!(binary|bool|float|int|map|merge|null|omap|pairs|seq|set|str|timestamp)`)

// unsupportedTag names only YAML's own tags: any other may be a password that starts with "!".
func unsupportedTag(tag string) error {
	if standardTag.MatchString(tag) {
		return fmt.Errorf("the tag %s is not supported", tag)
	}
	return errors.New(`the tag is not supported; quote a value that starts with "!"`)
}
