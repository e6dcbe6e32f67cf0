// Package wire holds the Thrift types that Nimbo shares with Storm, generated from nimbus.thrift, and their encodings.
package wire

// StormVersion is the Storm release that Nimbo reports to Storm's clients and daemons.
const StormVersion = "2.8.8"

// NimboMark is in the names of a Nimbo's nodes under /nimbuses and /leader-lock, and tells them from a Java Nimbus's.
// Storm reads nothing from these names but the latch's sequence number.
const NimboMark = "nimbo@"
