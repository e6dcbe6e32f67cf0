package limits

import (
	"strings"
	"testing"
	"time"
)

func TestRank(t *testing.T) {
	// A holding is a client, a group, a size and a name; "!" marks it as abandoned. They are listed longest idle first.
	for name, c := range map[string]struct{ holdings, want string }{
		"longest idle among equals":          {"ax1p bx1q cx1r", "pqr"},
		"the client with most":               {"ax1p bx1q bx1r bx1s", "qrps"},
		"the largest group of one address":   {"ax1p ay1q ay1r ay1s", "qrps"},
		"many groups do not hide a client":   {"ax1p ax1q bx1r by1s bz1t", "rpsqt"},
		"by size":                            {"ax1p ax1q bx5r", "rpq"},
		"abandoned first":                    {"ax1p ax1q bx1r!", "rpq"},
		"the most abandoned before the rest": {"ax1p! ay1q! ay1r!", "qpr"},
	} {
		var all []Holding[byte]
		for i, h := range strings.Fields(c.holdings) {
			all = append(all, Holding[byte]{
				Client: h[:1], Group: h[1], Size: int64(h[2] - '0'), Thing: h[3], Abandoned: len(h) > 4, Used: time.Unix(int64(i), 0),
			})
		}
		Rank(all)
		var got []byte
		for _, h := range all {
			got = append(got, h.Thing)
		}
		if string(got) != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
