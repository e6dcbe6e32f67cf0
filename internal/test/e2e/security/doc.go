// Package security tests who may do what on running Nimbos, and what they keep secret.
package security
