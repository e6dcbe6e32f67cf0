// Package faults tests the guarantees for blobs and topologies on three Nimbo processes while it breaks them,
// ZooKeeper and the bucket.
//
// The seed fixes the faults and each client's choices, but not their timing. `make soak` is the long form. With
// -artifacts, a failure leaves the Nimbos' logs and a drawing of each history that was not linearizable.
package faults
