// Package topologies tests the life of topologies on real Nimbo processes, ZooKeeper and S3, with simulated supervisors.
package topologies
