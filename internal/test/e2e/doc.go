// Package e2e tests Nimbo as its users meet it: the built binary, on real ZooKeeper and S3 servers, over Thrift.
// The tests that need Storm's Java commands are in package storm, below it.
package e2e
