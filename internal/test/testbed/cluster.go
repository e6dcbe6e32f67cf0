package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/minio/minio-go/v7"
)

// A Cluster is ZooKeeper, an S3 server and one Nimbo, for a person to try things on.
type Cluster struct {
	Dir   string // keeps the data from one run to the next
	Nimbo string // the path of the binary
	Port  int    // Nimbo's Thrift port on 127.0.0.1
}

// Run serves until ctx is done or a server exits, with Nimbo's log on stderr. It calls ready once Nimbo accepts
// connections, with the path of its storm.yaml.
func (c Cluster) Run(ctx context.Context, ready func(config string, e *Ensemble, s *S3)) error {
	defer atExit.run()
	if accepts(address(c.Port)) {
		return fmt.Errorf("port %d is in use", c.Port)
	}
	dir, err := filepath.Abs(c.Dir)
	if err != nil {
		return err
	}
	e, s, err := startBackEnds(ctx, dir)
	if err != nil {
		return err
	}
	config, err := writeConfig(dir, With(e.settings("/storm"), s.settings(clusterBucket), map[string]any{
		"nimbus.seeds":         []string{loopback},
		"nimbus.thrift.port":   c.Port,
		"storm.local.hostname": loopback,
		"storm.local.dir":      filepath.Join(dir, "local"),
		"nimbo.bind.address":   loopback,
	}))
	if err != nil {
		return err
	}

	// Nimbo stops first, and gracefully, while the other two still serve.
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	nimbo := exec.CommandContext(running, c.Nimbo, "nimbus", "--config", config)
	nimbo.Env = append(os.Environ(), s.Env()...)
	nimbo.Stdout, nimbo.Stderr = os.Stderr, os.Stderr
	nimbo.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	nimbo.Cancel = func() error { return nimbo.Process.Signal(syscall.SIGTERM) }
	nimbo.WaitDelay = 30 * time.Second
	if err := spawn(nimbo); err != nil {
		return err
	}
	for _, backEnd := range []*server{&e.nodes[0].server, &s.server} {
		go func() {
			stop(fmt.Errorf("%s exited with code %d; see %s", backEnd.name, backEnd.wait(), backEnd.logPath))
		}()
	}
	go func() {
		if poll(startTimeout, func() bool { return accepts(address(c.Port)) }) {
			ready(config, e, s)
		}
	}()
	_ = nimbo.Wait()
	stop(fmt.Errorf("nimbo ended with %v", nimbo.ProcessState))
	if errors.Is(context.Cause(running), context.Cause(ctx)) {
		return nil
	}
	return context.Cause(running)
}

const clusterBucket = "nimbo"

func startBackEnds(ctx context.Context, dir string) (*Ensemble, *S3, error) {
	e, err := newEnsemble(dir, 1, defaultTiming)
	if err != nil {
		return nil, nil, err
	}
	s, err := newAnyS3(dir)
	if err != nil {
		return nil, nil, err
	}
	atExit.add(e.nodes[0].kill)
	atExit.add(s.server.kill)
	if err := errors.Join(e.start(e.nodes...), s.start()); err != nil {
		return nil, nil, err
	}
	found, err := s.client.BucketExists(ctx, clusterBucket)
	if err == nil && !found {
		err = s.client.MakeBucket(ctx, clusterBucket, minio.MakeBucketOptions{})
	}
	return e, s, err
}
