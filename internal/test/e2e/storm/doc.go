// Package storm tests Nimbo with Apache Storm's own Java programs. Set STORM_HOME to try another installation.
package storm
