// Package ha tests what Nimbo does when a Nimbus, ZooKeeper or the bucket fails: one scenario at a time, with real
// processes.
package ha
