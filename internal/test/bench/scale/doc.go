// Package scale measures how the costs of a real `nimbo nimbus` grow with blobs, clients, S3 latency, supervisors and
// topologies. It needs Linux.
//
//	go test ./internal/test/bench/scale -run '^$' -bench . -benchtime 1x -timeout 0
//
// Each benchmark has the cases "tenth" and "full", so -bench /tenth is a quick run. A wrong result fails a case, and a
// slow one does not. Every case has servers of its own. They and the simulated clients share the machine with Nimbo, and
// the test bed's ZooKeeper does not sync its log to disk.
//
// NIMBO can hold the absolute path of a prebuilt binary, which is then measured in place of this tree's.
package scale
