// Package deploys tests the replacement of running topologies, with whole Nimbo processes and simulated supervisors.
package deploys
