// Package monitoring tests a running Nimbo's probes, metrics, log and dashboard.
package monitoring
