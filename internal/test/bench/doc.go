// Package bench is `make bench`. It measures Storm's Nimbus and Nimbo in turn under Storm's own Java client, and two
// ceilings: a server that does nothing under the same client, and minio-go straight to MinIO. It needs Linux.
//
// Each server has the machine to itself, with a new ZooKeeper, MinIO and client as far as it uses them. Each row is
// warmed up and then repeated. Bytes are checked after the clock has stopped; a wrong byte fails the run, and a missed
// target does not. The flags are in bench_test.go.
package bench
