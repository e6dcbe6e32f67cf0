package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

func printJSON(w io.Writer, value any) error {
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

func printTable(w io.Writer, rows [][]any) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, value := range row {
			cells[i] = printable(fmt.Sprint(value))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// printable quotes text that would otherwise break a table or steer a terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

// printableLine escapes what could steer a terminal in one line of a longer text, such as a stack trace.
func printableLine(line string) string {
	var out strings.Builder
	for _, r := range strings.TrimSuffix(line, "\r") {
		switch {
		case r == '\t':
			out.WriteString("    ")
		case unicode.IsControl(r):
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}

// printIndented prints a text of several lines so that none can pass for the command's own.
func printIndented(w io.Writer, text string) {
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		fmt.Fprintln(w, "   ", printableLine(line))
	}
}

// moment gives a time in the local zone, or a dash for none.
func moment(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}

// listKeys names a map's keys in a message.
func listKeys[V any](m map[string]V) string {
	keys := slices.Sorted(maps.Keys(m))
	for i, key := range keys {
		keys[i] = printable(key)
	}
	return cmp.Or(strings.Join(keys, ", "), "none")
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func count(n int, thing string) string { return english.Plural(n, thing, "") }

// tense picks the verb for what was done, or on a dry run what would be.
func tense(dryRun bool, did, would string) string {
	if dryRun {
		return "Would " + would
	}
	return did
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
