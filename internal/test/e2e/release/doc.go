// Package release tests compatibility with the latest release: the error phrases that its clients match, and a rolling
// upgrade from its binary and back.
package release
