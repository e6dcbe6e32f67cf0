package dashboard

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxShownName is the length of the longest key, so no key or name that Nimbo accepts is cut.
const maxShownName = 1024

// A piece is a part of a key or name. One with a Mark is a single character that could not be seen otherwise. The
// stylesheet draws the mark over it, so what is copied from the page is still the name.
type piece struct{ Text, Mark string }

// pieces leaves only a lone space between two other characters unmarked.
func pieces(name string) (all []piece) {
	name = clip(maxShownName, name)
	start := 0
	for i, r := range name {
		_, width := utf8.DecodeRuneInString(name[i:])
		end := i + width
		mark := ""
		switch {
		case r == ' ' && (i == 0 || end == len(name) || name[i-1] == ' ' || strings.HasPrefix(name[end:], " ")):
			mark = "space"
		case r == '\t':
			mark = "tab"
		case !unicode.IsPrint(r):
			mark = "unseen"
		default:
			continue
		}
		all = append(all, piece{Text: name[start:i]}, piece{Text: name[i:end], Mark: mark})
		start = end
	}
	return append(all, piece{Text: name[start:]})
}
