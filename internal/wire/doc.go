// Package wire holds the Thrift types that Nimbo shares with Storm, generated from nimbus.thrift, and their encodings.
package wire

// StormVersion is the Storm release that Nimbo reports to Storm's clients and daemons.
const StormVersion = "2.8.8"
