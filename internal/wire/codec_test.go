package wire

import (
	"bytes"
	"compress/gzip"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/klauspost/compress/zstd"

	"github.com/nimbo-project/nimbo/internal/test/heap"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sampleTopology() *StormTopology {
	common := &ComponentCommon{Streams: map[string]*StreamInfo{"default": {OutputFields: []string{"wörd"}}}}
	return &StormTopology{
		Spouts:      map[string]*SpoutSpec{"words": {SpoutObject: &ComponentObject{SerializedJava: []byte{0xac, 0xed}}, Common: common}},
		WorkerHooks: [][]byte{{}, {1}}, StormVersion: new("2.8.8"),
	}
}

// zstdFrame states the content's size, and zstdStream does not.
func zstdFrame(data []byte) []byte { return must(zstd.NewWriter(nil)).EncodeAll(data, nil) }

func zstdStream(data []byte) []byte {
	var out bytes.Buffer
	w := must(zstd.NewWriter(&out))
	_, _, _ = must(w.Write(data)), w.Flush(), w.Close()
	return out.Bytes()
}

var compressors = map[string]func([]byte) []byte{"gzip": Compress, "zstd frame": zstdFrame, "zstd stream": zstdStream}

func TestMarshalWritesPlainGzip(t *testing.T) {
	r := must(gzip.NewReader(bytes.NewReader(must(Marshal(sampleTopology())))))
	if got := must(io.ReadAll(r)); !bytes.Equal(got, must(Encode(sampleTopology()))) {
		t.Errorf("the content is %x", got)
	}
}

func TestUnmarshalReadsEveryEncodingAndRefusesItCutOff(t *testing.T) {
	bare := must(Encode(sampleTopology()))
	for name, data := range map[string][]byte{"bare": bare, "gzip": Compress(bare), "frame": zstdFrame(bare), "stream": zstdStream(bare)} {
		for size := range data {
			if Unmarshal(data[:size], new(StormTopology)) == nil {
				t.Errorf("%s: accepted %d of %d bytes", name, size, len(data))
			}
		}
		var got StormTopology
		if err := Unmarshal(data, &got); err != nil || !got.Equals(sampleTopology()) {
			t.Errorf("%s: read %v, %v", name, &got, err)
		}
	}
}

func TestDecompressChecksTheChecksum(t *testing.T) {
	for name, compress := range compressors {
		data := compress([]byte("too short to shrink"))
		data[bytes.Index(data, []byte("short"))] ^= 1
		if plain, err := Decompress(data); err == nil {
			t.Errorf("%s: got %q", name, plain)
		}
	}
}

func TestDecompressRefusesBombs(t *testing.T) {
	for name, compress := range compressors {
		// Both formats allow one stream after another, which is much quicker to make.
		full := bytes.Repeat(compress(make([]byte, MaxInflated()/10)), 10)
		if plain, err := Decompress(full); err != nil || int64(len(plain)) != MaxInflated() {
			t.Errorf("%s: got %d bytes at the limit, %v", name, len(plain), err)
		}
		if plain, err := Decompress(append(full, compress([]byte{0})...)); err == nil || plain != nil {
			t.Errorf("%s: got %d bytes over the limit, %v", name, len(plain), err)
		}
	}
}

func TestMemoryDoesNotFollowClaimedLengths(t *testing.T) {
	for _, size := range []string{"\x00\x40\x00\x00", "\x7f\xff\xff\xff", "\xff\xff\xff\xff"} {
		for name, start := range map[string]string{
			"string":        "\x0b\x00\x07",
			"binary":        "\x0f\x00\x04\x0b\x00\x00\x00\x01",
			"list":          "\x0f\x00\x05\x0b",
			"list of voids": "\x0f\x00\x05\x01",
			"map":           "\x0d\x00\x01\x0b\x0c",
			"unknown field": "\x0b\x00\x63",
		} {
			var err error
			spent := heap.Allocated(func() { err = Unmarshal([]byte(start+size+"a little"), new(StormTopology)) })
			if err == nil || spent > 1<<20 {
				t.Errorf("%s of size %x: allocated %d bytes, error %v", name, size, spent, err)
			}
		}
	}
}

func TestDeepNestingIsRefused(t *testing.T) {
	err := Unmarshal(bytes.Repeat([]byte("\x0c\x00\x63"), 100_000), new(StormTopology))
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), "depth") {
		t.Errorf("got error %v", err)
	}
}

func TestReadBinaryCopiesUnlessToldToAlias(t *testing.T) {
	for alias, want := range map[bool]string{false: "ab", true: "Xb"} {
		input := []byte("\x00\x00\x00\x02ab\x00\x00\x00\x00")
		d := NewDecoder(input)
		d.Alias = alias
		value := must(d.ReadBinary(t.Context()))
		input[4] = 'X'
		_ = append(value, 0xff) // must not reach the next value
		if empty := must(d.ReadBinary(t.Context())); string(value) != want || empty == nil || len(empty) != 0 {
			t.Errorf("with Alias %t, read %q and %#v", alias, value, empty)
		}
	}
}

func TestHeartbeatsTakeBothWidthsOfTime(t *testing.T) {
	const (
		id             = "\x0b\x00\x01\x00\x00\x00\x01t"
		narrow, wide   = "\x08\x00\x03\x00\x00\x00\x07", "\x0a\x00\x03\x00\x00\x00\x01\x00\x00\x00\x07"
		stats, running = "\x0d\x00\x02\x0c\x0c\x00\x00\x00\x00", "\x0f\x00\x02\x0c\x00\x00\x00\x00"
		uptime         = "\x08\x00\x04\x00\x00\x00\x09"
	)
	read := func(text string, value thrift.TStruct) {
		t.Helper()
		if err := Unmarshal([]byte(text+"\x00"), value); err != nil {
			t.Fatal(err)
		}
	}
	for field, want := range map[string]int32{narrow: 7, wide: 0} {
		var stored ClusterWorkerHeartbeat
		var sent SupervisorWorkerHeartbeat
		read(id+stats+field+uptime, &stored)
		read(id+running+field, &sent)
		if stored.GetTimeSecs() != want || stored.UptimeSecs != 9 || sent.GetTimeSecs() != want || sent.StormID != "t" {
			t.Errorf("read %v and %v", &stored, &sent)
		}
	}
	var second WideHeartbeatTime
	if read(id+stats+wide+uptime, &second); second.TimeSecs != 1<<32+7 {
		t.Errorf("the wide time is %d", second.TimeSecs)
	}
}

func FuzzUnmarshalTopology(f *testing.F) {
	bare := must(Encode(sampleTopology()))
	f.Add(bare)
	f.Add(Compress(bare))
	f.Add(zstdFrame(bare))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second StormTopology
		input := slices.Clone(data)
		err := Unmarshal(input, &first)
		if !bytes.Equal(input, data) {
			t.Error("the input changed")
		}
		if err != nil {
			return
		}
		if again, err := Encode(&first); err == nil { // an empty union can be read but not written
			if err := Unmarshal(again, &second); err != nil || len(must(Encode(&second))) != len(again) {
				t.Errorf("%v became %v, %v", &first, &second, err)
			}
		}
	})
}
