package dashboard

import (
	"slices"
	"strconv"
	"strings"
)

// paging is the place of a page in a searched list.
type paging struct {
	Query, Sort    string
	All, Matches   int
	First, Last    int // of the matches, from 1
	Number, Pages  int
	Previous, Next int // 0 for none
}

// search drops, in place, the items whose name lacks any of the query's words. Case is ignored.
func search[T any](items []T, query string, name func(T) string) []T {
	words := strings.Fields(strings.ToLower(query))
	if len(words) == 0 {
		return items
	}
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	return slices.DeleteFunc(items, func(item T) bool {
		text := strings.ToLower(name(item))
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
	})
}

// paginate returns the page of the matches that the request names, or the nearest that exists.
func paginate[T any](r request, all int, matches []T, size int) ([]T, paging) {
	p := paging{Query: r.param("q"), Sort: r.param("sort"), All: all, Matches: len(matches), Pages: max((len(matches)+size-1)/size, 1)}
	asked, _ := strconv.Atoi(r.param("page"))
	p.Number = min(max(asked, 1), p.Pages)
	p.First, p.Last = (p.Number-1)*size+1, min(p.Number*size, len(matches))
	p.Previous, p.Next = p.Number-1, (p.Number+1)%(p.Pages+1)
	return matches[p.First-1 : p.Last], p
}
