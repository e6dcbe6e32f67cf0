// Package monitoring tests a running Nimbo's probes, metrics, log and dashboard. The dashboard is tested in headless
// Chromium, and the flag -shots DIR saves a picture of each page. The one named overview-light.png is docs/dashboard.png.
package monitoring
