// Package release tests what this tree owes to the latest release: the error phrases that its clients match, and a
// rolling upgrade from its binary and back.
package release
