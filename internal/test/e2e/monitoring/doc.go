// Package monitoring tests what a running Nimbo shows of itself: its probes, metrics, log and dashboard.
package monitoring
