package topology

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/test/heap"
	"github.com/nimbo-project/nimbo/internal/wire"
)

func listOf(n int, item string) string {
	return `{"list":[` + strings.Repeat(item+",", n-1) + item + `]}`
}

func withBolts(n int, confJSON string) *wire.StormTopology {
	code := &wire.StormTopology{Bolts: map[string]*wire.Bolt{}}
	for i := range n {
		code.Bolts[fmt.Sprint("bolt-", i)] = bolt(1, confJSON)
	}
	return code
}

func prepareWith(confJSON string, code *wire.StormTopology) (*Definition, error) {
	return Prepare(conf.Map{}, Submission{ID: "t-1-1", Name: "t", ConfJSON: confJSON, Code: code})
}

func TestConfOfManyTinyObjectsIsRefusedUnparsed(t *testing.T) {
	huge := listOf(550_000, `{"":0}`)
	running, err := prepareWith("{}", withBolts(1, ""))
	if err != nil {
		t.Fatal(err)
	}
	spread := withBolts(1000, listOf(550, `{"":0}`))
	for name, try := range map[string]func(){
		"the conf":              func() { _, err = prepareWith(huge, running.Code) },
		"one component's":       func() { _, err = prepareWith("{}", withBolts(1, huge)) },
		"all components' confs": func() { _, err = prepareWith("{}", spread) },
		"overrides": func() {
			_, _, err = running.Rebalance(conf.Map{}, &wire.StormBase{}, &wire.RebalanceOptions{TopologyConfOverrides: &huge})
		},
	} {
		if spent := heap.Allocated(try); spent > 1<<20 || err == nil || !strings.Contains(err.Error(), "the limit is") {
			t.Errorf("%s: allocated %d bytes, error %v", name, spent, err)
		}
	}
}

func TestLargeOrdinaryConfsAreAccepted(t *testing.T) {
	for _, confJSON := range []string{listOf(200_000, `"user-123456"`), listOf(20_000, `{"from":"a","to":"b","weight":1}`)} {
		if _, err := prepareWith(confJSON, withBolts(1, "")); err != nil {
			t.Error(err)
		}
	}
}

func TestResourcesAreNotCopiedToEveryComponentWithoutLimit(t *testing.T) {
	names := make([]string, maxResources)
	for i := range names {
		names[i] = fmt.Sprintf(`"resource-%d":1`, i)
	}
	confJSON := fmt.Sprintf(`{%q:{%s}}`, keyResources, strings.Join(names, ","))
	_, err := prepareWith(confJSON, withBolts(6000, `{"topology.component.cpu.pcore.percent":1}`))
	if err == nil || !strings.Contains(err.Error(), "500000 resources") {
		t.Errorf("got %v", err)
	}
}

func TestSubmitAllocatesInProportionToWhatItWeighs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	items := []string{`{"":0}`, `0`, `[]`, `"é"`, `[[[{}]]]`, `"` + strings.Repeat("x", 100) + `"`}
	list := func(most int) string { return listOf(1+random.IntN(most), items[random.IntN(len(items))]) }
	for range 20 {
		confJSON := list(5000)
		code := withBolts(1+random.IntN(100), list(50))
		weight := limits.WeighJSON(confJSON) + WeighConfs(code) + limits.Weigh(code)
		var err error
		if spent := heap.Allocated(func() { _, err = prepareWith(confJSON, code) }); err != nil || spent > 12*weight+64<<10 {
			t.Errorf("allocated %d bytes for a weight of %d, error %v", spent, weight, err)
		}
	}
}
