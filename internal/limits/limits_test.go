package limits

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/test/heap"
)

func TestRefusalKeepsItsNameAndItsCause(t *testing.T) {
	err := fmt.Errorf("outer: %w", Name("seats").Errorf("full: %w", io.EOF))
	if name, ok := Of(err); !ok || name != "seats" || !errors.Is(err, io.EOF) || err.Error() != "outer: full: EOF" {
		t.Errorf("got %q, %t for %v", name, ok, err)
	}
	if _, ok := Of(io.EOF); ok {
		t.Error("an ordinary error is a refusal")
	}
}

func TestBudgetsFollowTheMemoryLimit(t *testing.T) {
	for limit, want := range map[int64][2]int64{
		512 << 20: {512 << 20, 512 << 20}, 16 << 30: {4 << 30, 16 << 30}, math.MaxInt64: {4 << 30, 4 << 30},
	} {
		heap.Limit(t, limit)
		if got := [2]int64{Memory(), AllMemory()}; got != want {
			t.Errorf("with a limit of %d: %v, want %v", limit, got, want)
		}
	}
}

func TestLargeLoansLeaveRoomForSmallOnes(t *testing.T) {
	budget := Name("seats").NewBudget("tests", 8<<20)
	large := budget.Loan()
	for range 6 {
		if err := large.Take(1 << 20); err != nil {
			t.Fatal(err)
		}
	}
	if err := large.Take(1); err == nil || !strings.Contains(err.Error(), "limit of 6.0 MiB") {
		t.Errorf("a large loan went on: %v", err)
	}
	if err := errors.Join(budget.Loan().Take(1<<20), budget.Loan().Take(1<<20)); err != nil {
		t.Errorf("small loans: %v", err)
	}
	if budget.Loan().Take(1) == nil {
		t.Error("a loan past the whole budget")
	}
	large.Return()
	if err := budget.Loan().Take(4 << 20); err != nil {
		t.Errorf("after a return: %v", err)
	}
}

func TestLargeInputsTakeTurnsAndDelayNoSmallerOne(t *testing.T) {
	end := Turn(16 << 20)
	Turn(100 << 10)()
	Turn(1 << 10)()
	if largeLane.TryLock() {
		t.Error("a second large input could go at once")
	}
	end()
	Turn(1 << 20)()
}

func randomJSON(random *rand.Rand, depth int) string {
	items := make([]string, random.IntN(1+[]int{1, 3, 40}[random.IntN(3)]))
	kind := random.IntN(2)
	for i := range items {
		items[i] = []string{`0`, `"a\"{[,"`, `null`, `1.5`}[random.IntN(4)]
		if depth > 0 {
			items[i] = randomJSON(random, depth-1)
		}
		if kind == 0 {
			items[i] = fmt.Sprintf(`"%d":%s`, i, items[i])
		}
	}
	return "{["[kind:kind+1] + strings.Join(items, ",") + "}]"[kind:kind+1]
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestParsingJSONAllocatesInProportionToItsWeight(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		text := []byte(`{"a":` + randomJSON(random, random.IntN(4)) + "}")
		var err error
		spent := heap.Allocated(func() { _, err = conf.ParseJSON(text) })
		weight := WeighJSON(text)
		if err != nil || spent > 3*weight+8<<10 || weight > mapCost*int64(len(text)) {
			t.Fatalf("%d bytes weigh %d and allocate %d, error %v", len(text), weight, spent, err)
		}
	}
}

func TestWeightsAreNearWhatIsKept(t *testing.T) {
	for _, item := range []string{`{"a":1}`, `"user-12345"`, `[[],[]]`, `"` + strings.Repeat("{", 200) + `"`} {
		text := "[" + strings.Repeat(item+",", 20_000) + "0]"
		before := liveHeap()
		var value any
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		kept := liveHeap() - before
		for name, weight := range map[string]int64{"WeighJSON": WeighJSON(text), "Weigh": Weigh(value)} {
			if weight < kept*2/3 || weight > 3*kept {
				t.Errorf("%s of many %.20s is %d, and %d bytes are kept", name, item, weight, kept)
			}
		}
	}
}
