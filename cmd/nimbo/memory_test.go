package main

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestDevKeepsWithinAMemoryLimit(t *testing.T) {
	port := strconv.Itoa(testbed.FreePort(t))
	dev := exec.CommandContext(t.Context(), testbed.Binary(t), "dev", "--dir", t.TempDir(), "--port", port)
	dev.Env = []string{"GOMEMLIMIT=300MiB"}
	var log bytes.Buffer
	dev.Stderr = &log
	if err := dev.Start(); err != nil {
		t.Fatal(err)
	}
	awaitDev(t, port)
	_ = dev.Process.Signal(os.Interrupt)
	if err := dev.Wait(); err != nil || !strings.Contains(log.String(), `"keeping within a memory limit" limit="300 MiB"`) {
		t.Errorf("nimbo dev ended with %v:\n%s", err, &log)
	}
}
