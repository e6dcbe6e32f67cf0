package options

import (
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

const (
	// JAASKey names a JAAS file. It is both a setting, for Thrift, and a JVM property, for ZooKeeper.
	JAASKey = "java.security.auth.login.config"
	// ChildoptsKey holds the options of a Java Nimbus's JVM.
	ChildoptsKey = "nimbus.childopts"
)

// JVM is the value of nimbus.childopts. Nimbo honours the properties in it that bear on security.
type JVM []string

// Property returns the value that the options give a property, or "".
func (j JVM) Property(name string) string {
	line := strings.Join(j, " ")
	words, err := shellquote.Split(line)
	if err != nil {
		words = strings.Fields(line)
	}
	for _, word := range slices.Backward(words) {
		if value, ok := strings.CutPrefix(word, "-D"+name+"="); ok {
			return value
		}
	}
	return ""
}

// JAAS returns the path of the JAAS file, which Java also takes as a URL and after a second "=".
func (j JVM) JAAS() string {
	return strings.TrimPrefix(strings.TrimPrefix(j.Property(JAASKey), "="), "file:")
}

// Krb5Conf returns the path of krb5.conf, or "" for the usual one.
func (j JVM) Krb5Conf() string { return j.Property("java.security.krb5.conf") }

// ZooKeeperAuth reports whether daemons log in to ZooKeeper, given storm.zookeeper.auth.scheme.
func (j JVM) ZooKeeperAuth(scheme string) bool { return scheme != "" || j.JAAS() != "" }
