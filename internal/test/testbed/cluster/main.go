// Command cluster is `make cluster`: ZooKeeper, an S3 server and Nimbo on loopback, until Ctrl-C.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const banner = `
Nimbo      127.0.0.1:%[1]d
ZooKeeper  %[2]s
S3         %[3]s (access key %[4]s, secret key %[5]s)
Data       %[6]s

In another terminal, try:

    export STORM_CONF_DIR=%[7]q
    echo hello | %[8]s blobstore create greeting
    %[8]s blobstore cat greeting
    %[8]s blobstore list

Ctrl-C stops all three and keeps the data.

`

func main() {
	var c testbed.Cluster
	flag.StringVar(&c.Dir, "dir", ".cluster", "directory for data and logs")
	flag.StringVar(&c.Nimbo, "nimbo", "bin/nimbo", "path of the nimbo binary")
	flag.IntVar(&c.Port, "port", 6627, "Nimbo's Thrift port")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := c.Run(ctx, func(config string, e *testbed.Ensemble, s *testbed.S3) {
		fmt.Printf(banner, c.Port, e.Addrs()[0], s.Endpoint, s.AccessKey, s.SecretKey, c.Dir, filepath.Dir(config), c.Nimbo)
	})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}
