// Package hint writes the commands that pages and messages suggest, quoted so that they can be pasted into a shell.
package hint

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var plainWord = regexp.MustCompile(`^[\w.:-]+$`)

// quoting goes inside single quotes. It spells a tab out, since a shell takes a pasted one as a request to complete the word.
var quoting = strings.NewReplacer("'", `'\''`, "\t", `'"$(printf '\t')"'`)

// Command returns a line that can be pasted into a shell: nimbo, the words, and the name of a topology, blob or host.
//
// There is a line for every name that Nimbo accepts. A Java Nimbus admits topology names with almost any character, and the
// line is empty for one that a terminal would act on, or that shells quote differently.
func Command(words, name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unquotable) {
		return ""
	}
	if strings.HasPrefix(name, "-") {
		words += " --"
	}
	if !plainWord.MatchString(name) {
		name = "'" + quoting.Replace(name) + "'"
	}
	return "nimbo " + words + " " + name
}

func unquotable(r rune) bool { return r == '\\' || r != '\t' && unicode.IsControl(r) }
