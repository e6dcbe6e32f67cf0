package dashboard

import (
	"cmp"
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/nimbo-project/nimbo/blobstore"
)

// formats are the templates' functions. Each returns plain text, which the template then escapes.
var formats = template.FuncMap{
	"size":   size,
	"number": number,
	"count":  count,
	"span":   span,
	"ago":    ago,
	"utc":    func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
	"clip":   clip,
	"pieces": pieces,
	"lower":  strings.ToLower,
	"access": access,
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func number(n int) string { return humanize.Comma(int64(n)) }

func count(n int, thing string) string {
	return number(n) + " " + english.PluralWord(n, thing, "")
}

func ago(t time.Time) string {
	if d := time.Since(t); d >= time.Second {
		return span(d) + " ago"
	}
	return "just now"
}

// span gives a duration in the largest unit of which it has two.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*day:
		return fmt.Sprintf("%d days", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d min", d/time.Minute)
	}
	return fmt.Sprintf("%d s", max(d, 0)/time.Second)
}

// clip shortens text to at most limit characters.
func clip(limit int, text string) string {
	if short := fmt.Sprintf("%.*s", limit, text); len(short) == len(text) {
		return text
	}
	return fmt.Sprintf("%.*s…", limit-1, text)
}

func access(a blobstore.Access) string {
	who := "everybody"
	if a.User && a.Name != nil {
		who = "user " + *a.Name
	}
	var rights []string
	for i, name := range []string{"read", "write", "admin"} {
		if a.Rights&(blobstore.Read<<i) != 0 {
			rights = append(rights, name)
		}
	}
	return who + ": " + cmp.Or(strings.Join(rights, ", "), "nothing")
}
