package wire

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/test/heap"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

func count(n int) string { return string(binary.BigEndian.AppendUint32(nil, uint32(n))) }

func wantLimit(t *testing.T, err error, want limits.Name) {
	t.Helper()
	if got, _ := limits.Of(err); got != want || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v, want a refusal at %s", err, want)
	}
}

func TestFrameWhoseMapsClaimMillionsOfEntriesCostsLittle(t *testing.T) {
	for name, start := range map[string]string{
		"spouts":                    "\x0d\x00\x01\x0b\x0c" + count(3_000_000),
		"bolts, disguised as bytes": "\x0d\x00\x02\x03\x03" + count(7_000_000),
		"hooks, disguised as bytes": "\x0f\x00\x04\x03" + count(15_000_000),
	} {
		frame := append([]byte(start), make([]byte, 16_000_000)...)
		var err error
		if spent := heap.Allocated(func() { err = Decode(frame, new(StormTopology)) }); spent > 1<<20 {
			t.Errorf("%s: allocated %d bytes", name, spent)
		}
		wantLimit(t, err, decodedSize)
	}
}

func TestDenseButHonestInputIsRead(t *testing.T) {
	common := &ComponentCommon{Inputs: map[*GlobalStreamId]*Grouping{}}
	beat := &SupervisorWorkerHeartbeat{}
	for i := range int32(100_000) {
		common.Inputs[&GlobalStreamId{ComponentId: "a", StreamId: "b"}] = &Grouping{Shuffle: &NullStruct{}}
		beat.Executors = append(beat.Executors, &ExecutorInfo{TaskStart: i, TaskEnd: i})
	}
	for _, value := range []thrift.TStruct{common, beat} {
		if err := Decode(must(Encode(value)), value); err != nil {
			t.Errorf("%T: %v", value, err)
		}
	}
}

// decoders has each value that comes from a client or a worker and holds a container, with an input that fills them.
func decoders() map[string]func() thrift.TStruct {
	code := sampleTopology()
	object := &JavaObject{ArgsList: []*JavaObjectArg{{BoolArg: new(true)}}}
	code.Spouts["words"].Common.Inputs = map[*GlobalStreamId]*Grouping{{}: {CustomObject: object}}
	code.ComponentToSharedMemory = map[string][]string{"a": {"b"}}
	counts := map[string]map[string]int64{"600": {"default": 1}}
	stats := &ExecutorStats{Emitted: counts, Specific: &ExecutorSpecificStats{Spout: &SpoutStats{Acked: counts}}}
	samples := []thrift.TStruct{
		&NimbusSubmitTopologyWithOptsArgs{Topology: code, Options: &SubmitOptions{
			InitialStatus: TopologyInitialStatus_ACTIVE, Creds: &Credentials{Creds: map[string]string{"a": "b"}},
		}},
		&RebalanceOptions{TopologyResourcesOverrides: map[string]map[string]float64{"a": {"b": 1}}},
		&SettableBlobMeta{Acl: []*AccessControl{{}}},
		&LogConfig{NamedLoggerLevel: map[string]*LogLevel{"a": {}}},
		&SupervisorWorkerHeartbeats{
			WorkerHeartbeats: []*SupervisorWorkerHeartbeat{{Executors: []*ExecutorInfo{{}}}},
		},
		&ClusterWorkerHeartbeat{ExecutorStats: map[*ExecutorInfo]*ExecutorStats{{}: stats}},
		&SupervisorInfo{Meta: []int64{6700}, ResourcesMap: map[string]float64{"a": 1}},
		&assignment.Assignment{Executors: map[assignment.Executor]assignment.Slot{{}: {}}},
	}
	makers := map[string]func() thrift.TStruct{}
	for _, sample := range samples {
		makers[string(must(Encode(sample)))] = func() thrift.TStruct {
			return reflect.New(reflect.TypeOf(sample).Elem()).Interface().(thrift.TStruct)
		}
	}
	return makers
}

// Each position of each sample gets a false count, followed by filler or by a piece of the sample over and over.
func TestDecodingAllocatesInProportionToItsInput(t *testing.T) {
	const size = 32 << 10
	for sample, empty := range decoders() {
		random := rand.New(rand.NewPCG(1, uint64(len(sample))))
		for at := 1; at+4 < len(sample); at++ {
			rest := sample[at+4:]
			for _, filler := range []string{"\x00", rest[:1+random.IntN(len(rest))]} {
				start := []byte(sample[:at] + count(size/(1+random.IntN(16))))
				if random.IntN(2) == 0 {
					start[at-1] = thrift.BYTE // the type of the entries
				}
				input := append(start, strings.Repeat(filler, size/len(filler))...)
				value := empty()
				spent := heap.Allocated(func() { _ = Decode(input, value) })
				if spent > 2*(maxGrowth*int64(len(input))+freeCost) {
					t.Fatalf("%T: %d bytes allocated for %d, which begin %x", value, spent, len(input), input[:at+32])
				}
			}
		}
	}
}

func TestBombsAreRefusedWithoutBeingHeld(t *testing.T) {
	for name, compress := range compressors {
		bomb := bytes.Repeat(compress(make([]byte, 1<<20)), MaxNode>>20+1)
		_ = Unmarshal(bomb[:len(bomb)/16], new(ErrorInfo)) // zstd's one window
		var err error
		if spent := heap.Allocated(func() { err = Unmarshal(bomb, new(ErrorInfo)) }); spent > 1<<20 {
			t.Errorf("%s: allocated %d bytes", name, spent)
		}
		wantLimit(t, err, inflatedSize)
	}
}

func TestZstdFrameGetsNoMemoryByClaimingASize(t *testing.T) {
	for name, header := range map[string]string{"content": "\xa0\x00\x00\x00\x06", "window": "\x00\x80"} {
		var err error
		spent := heap.Allocated(func() { _, err = Decompress([]byte(string(zstdMagic) + header + "\x09\x00\x00a")) })
		if err == nil || spent > 1<<20 {
			t.Errorf("%s: allocated %d bytes, error %v", name, spent, err)
		}
	}
}

func TestInflatingAllocatesInProportionToTheContent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		content := bytes.Repeat([]byte(count(random.Int())), random.IntN(1<<random.IntN(20)))
		data := Compress(content)
		var got []byte
		spent := int64(math.MaxInt64)
		for range 6 { // the race detector makes pools lose their readers at random
			spent = min(spent, heap.Allocated(func() { got = must(Decompress(data)) }))
		}
		if !bytes.Equal(got, content) || spent > int64(len(content))+512<<10 {
			t.Fatalf("allocated %d bytes for %d of %d", spent, len(got), len(content))
		}
	}
}
