package blobstore

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

// It is not parallel, since it measures what the whole process allocates.
func TestDecodingARecordAllocatesInProportionToItsSize(t *testing.T) {
	const (
		perByte  = 150
		constant = 256 << 10
	)
	openings := []string{`{"acl":[`, `{"key":"`, `{"unknown":`, `{"time":"`, `{"size":`, `{`}
	pieces := []string{`{},`, `0,`, `null,`, `{"name":""},`, `[`, `{"a":`, `\u0000`, "\xff", `9`, `"acl":[{}],`, `"key":"k",`}
	closings := []string{`{}]}`, `"}`, `}`, `"format":1}`, ``}
	random := rand.New(rand.NewPCG(12, 4))
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	inputs := []string{`{"acl":[` + strings.Repeat(`{},`, 21_000) + `{}]}`, `{"acl":[` + strings.Repeat(`0,`, 32_000) + `{}]}`}
	for range 300 {
		inputs = append(inputs, pick(openings)+strings.Repeat(pick(pieces), random.IntN(1<<random.IntN(16)))+pick(closings))
	}
	for _, input := range inputs {
		data := []byte(input)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = decodeRecord("here", data)
		runtime.ReadMemStats(&after)
		if used := int(after.TotalAlloc - before.TotalAlloc); used > constant+perByte*min(len(data), maxRecordBytes) {
			t.Errorf("%d bytes for the %d of %.60q", used, len(data), data)
		}
	}
	long := `{"format":1,"key":"k","deleted":true,"acl":[` + strings.Repeat(`{},`, 300_000) + `{}]}`
	wantError(t, errorOf(decodeRecord("here", []byte(long))), ErrCorrupt, "the limit is 65536")
}
