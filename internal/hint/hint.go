// Package hint makes the commands that pages and messages suggest.
package hint

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var plainWord = regexp.MustCompile(`^[\w-]+$`)

// Command returns a line that can be pasted into a shell: nimbo, the words, and a topology's name. A Java Nimbus admits
// names with almost any character. The line is empty for one that a terminal would act on, or that shells quote differently.
func Command(words, name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.Contains(name, `\`) {
		return ""
	}
	if strings.HasPrefix(name, "-") {
		words += " --"
	}
	if !plainWord.MatchString(name) {
		name = "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	}
	return "nimbo " + words + " " + name
}
