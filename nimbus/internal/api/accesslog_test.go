package api

import (
	"bufio"
	"io"
	"log/slog"
	"testing"

	"github.com/nimbo-project/nimbo/internal/limits"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
)

func TestStalledAccessLogHoldsUpNoCall(t *testing.T) {
	t.Parallel()
	reader, writer := io.Pipe()
	defer reader.Close()
	log := must(OpenAccessLog("", slog.New(slog.NewTextHandler(writer, nil))))
	defer log.Close()

	kept := 0
	var err error
	for err == nil {
		err = log.write(t.Context(), "call", kept)
		kept++
	}
	name, _ := limits.Of(err)
	drive.Equal(t, "the limit", name, accessLogLimit)
	if kept < maxUnwritten {
		t.Errorf("only %d lines were kept", kept)
	}

	lines := bufio.NewReader(reader)
	drive.Mentions(t, must(lines.ReadString('\n'))+must(lines.ReadString('\n')), "call=0", "call=1", "lines_lost=1")
}
