package assignment_test

import (
	"bytes"
	"encoding/hex"
	"flag"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/nimbo-project/nimbo/internal/wire"
	. "github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// A field is its type, its id and its value. Types: 04 double, 0a i64, 0b string, 0c struct, 0d map, 0e set, 0f list.
const fixtureHex = `
0b 0001 00000002 2f64                           # master_code_dir "/d"
0d 0002 0b 0b 00000001 00000001 6e 00000001 68  # node_host {"n": "h"}
0d 0003 0f 0c 00000001                          # executor_node_port
  0a 00000002 0000000000000002 0000000000000003 #   [2, 3]:
  0b 0001 00000001 6e                           #   node "n"
  0e 0002 0a 00000001 0000000000001a2c 00       #   port {6700}
0d 0004 0f 0a 00000001                          # executor_start_time_secs
  0a 00000002 0000000000000002 0000000000000003 #   [2, 3]:
  0000000100000000                              #   1 << 32
0d 0005 0c 0c 00000001                          # worker_resources
  0b 0001 00000001 6e                           #   node "n"
  0e 0002 0a 00000001 0000000000001a2c 00       #   port {6700}:
  04 0001 3ff0000000000000                      #   mem_on_heap 1
  04 0002 4000000000000000                      #   mem_off_heap 2
  04 0003 4008000000000000                      #   cpu 3
  04 0004 4010000000000000                      #   shared_mem_on_heap 4
  04 0005 4014000000000000                      #   shared_mem_off_heap 5
  0d 0006 0b 04 00000001 00000001 67 4018000000000000 # resources {"g": 6}
  0d 0007 0b 04 00000000 00                     #   shared_resources {}
0d 0006 0b 04 00000001 00000001 6e 401c000000000000   # total_shared_off_heap {"n": 7}
0b 0007 00000001 6f                             # owner "o"
00`

func fixture() *Assignment {
	executor, slot := Executor{Start: 2, End: 3}, Slot{Node: "n", Port: 6700}
	return &Assignment{
		CodeDir: "/d", Hosts: map[string]string{"n": "h"}, Owner: "o",
		Executors: map[Executor]Slot{executor: slot}, Started: map[Executor]int64{executor: 1 << 32},
		Resources: map[Slot]Resources{slot: {
			OnHeap: 1, OffHeap: 2, CPU: 3, SharedOnHeap: 4, SharedOffHeap: 5,
			Resources: map[string]float64{"g": 6}, Shared: map[string]float64{},
		}},
		SharedOffHeap: map[string]float64{"n": 7},
	}
}

func unhex(text string) []byte {
	data, err := hex.DecodeString(regexp.MustCompile(`#.*|\s`).ReplaceAllString(text, ""))
	if err != nil {
		panic(err)
	}
	return data
}

func TestBytes(t *testing.T) {
	if got, err := wire.Encode(fixture()); err != nil || !bytes.Equal(got, unhex(fixtureHex)) {
		t.Errorf("wrote %x, %v", got, err)
	}
	sealed := fixture()
	sealed.Seal()
	if got, err := wire.Encode(sealed); err != nil || !bytes.Equal(got, unhex(fixtureHex)) {
		t.Errorf("wrote %x, %v when sealed", got, err)
	}
	unknown := "0f 0008 0b 00000001 00000001 78  08 0007 00000001  02 ffff 01"
	for _, text := range []string{fixtureHex, unknown + fixtureHex} {
		got := new(Assignment)
		if err := wire.Unmarshal(unhex(text), got); err != nil || !reflect.DeepEqual(got, fixture()) {
			t.Errorf("read %+v, %v", got, err)
		}
	}
}

func TestReadReplacesEveryField(t *testing.T) {
	got := fixture()
	if err := wire.Unmarshal(unhex("0b 0001 00000001 78 00"), got); err != nil || !got.Equals(&Assignment{CodeDir: "x"}) {
		t.Errorf("read %+v, %v", got, err)
	}
}

func TestMalformedInputIsRefused(t *testing.T) {
	whole := unhex(fixtureHex)
	for size := range whole {
		if wire.Unmarshal(whole[:size], new(Assignment)) == nil {
			t.Errorf("accepted the first %d bytes", size)
		}
	}
	for _, swap := range [][2]string{
		{"0d 0004 0f 0a", "0d 0004 0f 04"}, // start times as doubles
		{"0a 00000002", "0a 00000003"},     // an executor of three numbers
		{"0e 0002 0a", "0e 0002 04"},       // ports as doubles
	} {
		err := wire.Unmarshal(unhex(strings.Replace(fixtureHex, swap[0], swap[1], 1)), new(Assignment))
		if err == nil || !strings.Contains(err.Error(), "in place of") {
			t.Errorf("%s: got error %v", swap[1], err)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	assignments := rapid.Make[Assignment]()
	rapid.Check(t, func(t *rapid.T) {
		want, got := assignments.Draw(t, "assignment"), new(Assignment)
		data, err := wire.Marshal(&want)
		if err == nil {
			err = wire.Unmarshal(data, got)
		}
		if err != nil || !got.Equals(&want) {
			t.Fatalf("read %+v, %v", got, err)
		}
	})
}

func TestEqualsSeesEveryByte(t *testing.T) {
	for i := range unhex(fixtureHex) {
		data, changed := unhex(fixtureHex), new(Assignment)
		data[i] ^= 1
		if wire.Unmarshal(data, changed) != nil {
			continue
		}
		if again, _ := wire.Encode(changed); changed.Equals(fixture()) != bytes.Equal(again, unhex(fixtureHex)) {
			t.Errorf("Equals is wrong about %+v", changed)
		}
	}
	if none := (*Assignment)(nil); !none.Equals(nil) || none.Equals(fixture()) || fixture().Equals(nil) {
		t.Error("Equals is wrong about nil")
	}
}

func TestWorkers(t *testing.T) {
	a, b := Slot{Node: "n", Port: 1}, Slot{Node: "n", Port: 2}
	got := (&Assignment{Executors: map[Executor]Slot{{5, 6}: a, {3, 3}: b, {1, 2}: a, {4, 4}: a}}).Workers()
	if want := map[Slot][]Executor{a: {{1, 2}, {4, 4}, {5, 6}}, b: {{3, 3}}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add(unhex(fixtureHex))
	f.Add(wire.Compress(unhex(fixtureHex)))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Assignment
		if wire.Unmarshal(data, &first) != nil || !first.Equals(new(first)) { // NaN differs from itself
			return
		}
		data, err := wire.Encode(&first)
		if err == nil {
			err = wire.Unmarshal(data, &second)
		}
		if err != nil || !first.Equals(&second) {
			t.Errorf("%+v became %+v, %v", first, second, err)
		}
	})
}
