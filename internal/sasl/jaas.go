package sasl

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

const maxJAASMiB = 8

// A JAAS is a Java login configuration.
type JAAS struct {
	path     string
	sections map[string]*section
}

// A section merges its login modules' options, as Storm does: the last value wins.
type section struct {
	options    map[string]string
	unusable   error // the first thing in it that Nimbo cannot honour
	line       int
	hasModules bool
	kerberos   bool
}

// ReadJAAS reads a file. Its errors give the line, and quote nothing that could be a password.
func ReadJAAS(path string) (*JAAS, error) {
	data, err := textfile.Load(path, maxJAASMiB)
	if err != nil {
		return nil, err
	}
	return parseJAAS(path, data)
}

// Locate returns file:line for a section, or "" if there is none.
func (j *JAAS) Locate(name string) string {
	if s := j.sections[name]; s != nil && s.hasModules {
		return fmt.Sprintf("%s:%d", j.path, s.line)
	}
	return ""
}

// Options returns a section's options. It fails if the section is missing, or needs a JVM.
func (j *JAAS) Options(name string) (map[string]string, error) {
	if j.Locate(name) == "" {
		return nil, fmt.Errorf("%s has no section %s", j.path, name)
	}
	return j.sections[name].options, j.sections[name].unusable
}

// Kerberos reports whether a section has a login module for that.
func (j *JAAS) Kerberos(name string) bool {
	return j.sections[name] != nil && j.sections[name].kerberos
}

var (
	blank    = regexp.MustCompile(`^(?:[\s\x{a0}]+|//.*|/\*(?s:.*?)\*/)*`)
	word     = regexp.MustCompile(`^[\pL\pN\pM$_*.-]+`)
	quoted   = regexp.MustCompile(`^(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')`)
	escape   = regexp.MustCompile(`\\(?:[0-3][0-7]{2}|[0-7]{1,2}|.)`)
	property = regexp.MustCompile(`\$\{[^{].*\}`)
)

// A jaasParser reads `Name { Module flag option=value ...; ... }; ...`. After an error it sees the end of the file.
type jaasParser struct {
	path, rest string
	line       int
	err        error
}

func parseJAAS(path string, data []byte) (*JAAS, error) {
	text, err := textfile.DecodeJava(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	p := &jaasParser{path: path, rest: text, line: 1}
	j := &JAAS{path: path, sections: map[string]*section{}}
	for p.more() {
		s := &section{options: map[string]string{}, line: p.line}
		name := p.text("a section's name")
		if first := j.sections[name]; first != nil {
			p.fail(fmt.Sprintf("the section of line %d is repeated", first.line))
		}
		j.sections[name] = s
		p.expect("{")
		for p.err == nil && !p.accept("}") {
			p.module(s)
		}
		p.expect(";")
	}
	if p.err != nil {
		return nil, p.err
	}
	return j, nil
}

func (p *jaasParser) module(s *section) {
	s.hasModules = true
	if class := strings.ToLower(p.text(`a login module or "}"`)); strings.Contains(class, "krb5") || strings.Contains(class, "kerberos") {
		s.kerberos = true
	}
	const flags = "required, requisite, sufficient or optional"
	if !slices.Contains([]string{"required", "requisite", "sufficient", "optional"}, strings.ToLower(p.text(flags))) {
		p.fail("expected " + flags)
	}
	for p.err == nil && !p.accept(";") {
		name := p.text(`an option or ";"`)
		p.expect("=")
		if s.options[name] = p.text("a value in quotation marks"); property.MatchString(s.options[name]) && s.unusable == nil {
			s.unusable = fmt.Errorf("%s:%d: the value refers to a JVM property with ${...}, which Nimbo cannot expand", p.path, p.line)
		}
	}
}

// more skips space and comments, and reports whether anything follows.
func (p *jaasParser) more() bool {
	skipped := blank.FindString(p.rest)
	if p.rest = p.rest[len(skipped):]; p.rest != "" {
		p.line += strings.Count(skipped, "\n")
	}
	if strings.HasPrefix(p.rest, "/*") {
		p.fail("the comment does not end")
	}
	return p.rest != ""
}

func (p *jaasParser) accept(mark string) (found bool) {
	p.more()
	p.rest, found = strings.CutPrefix(p.rest, mark)
	return found
}

func (p *jaasParser) expect(mark string) {
	if !p.accept(mark) {
		p.fail("expected " + strconv.Quote(mark))
	}
}

// text reads a word or a quotation.
func (p *jaasParser) text(what string) string {
	p.more()
	if w := word.FindString(p.rest); w != "" {
		p.rest = p.rest[len(w):]
		return w
	}
	if q := quoted.FindString(p.rest); q != "" {
		p.rest = p.rest[len(q):]
		return escape.ReplaceAllStringFunc(q[1:len(q)-1], unescape)
	}
	if strings.IndexAny(p.rest, `"'`) == 0 {
		p.fail("the quotation does not end on its line")
	}
	p.fail("expected " + what)
	return ""
}

// unescape follows Java's StreamTokenizer, which has octal and C's letters but no \u.
func unescape(sequence string) string {
	sequence = sequence[1:]
	if code, err := strconv.ParseUint(sequence, 8, 8); err == nil {
		return string(rune(code))
	}
	if i := strings.Index("abfnrtv", sequence); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return sequence
}

func (p *jaasParser) fail(problem string) {
	if p.err == nil {
		p.err = fmt.Errorf("%s:%d: %s", p.path, p.line, problem)
	}
	p.rest = ""
}
