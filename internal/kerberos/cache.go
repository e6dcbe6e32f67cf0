package kerberos

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/credentials"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

// cachePath returns the file that kinit writes: the given one, or else where the environment or krb5.conf says.
func (c *Config) cachePath(given string) (string, error) {
	name := cmp.Or(given, os.Getenv("KRB5CCNAME"), c.cache, "/tmp/krb5cc_%{uid}")
	name = strings.ReplaceAll(strings.TrimPrefix(name, "FILE:"), "%{uid}", strconv.Itoa(os.Getuid()))
	if kind, _, typed := strings.Cut(name, ":"); typed && !strings.Contains(kind, "/") {
		return "", fmt.Errorf("the ticket cache is of type %s, and only files can be read; set KRB5CCNAME=FILE:/some/path and run kinit", kind)
	}
	return name, nil
}

// readCache returns the ticket-granting ticket in a cache, if it is still valid.
func (c *Config) readCache(given string) (_ *ticket, err error) {
	path, err := c.cachePath(given)
	if err != nil {
		return nil, err
	}
	defer guard("the ticket cache "+path, &err)
	data, err := textfile.Load(path, maxFileMiB)
	if err != nil {
		return nil, fmt.Errorf("read the ticket cache (run kinit): %w", err)
	}
	var cache credentials.CCache
	if err := cache.Unmarshal(data); err != nil {
		return nil, fmt.Errorf("%s is not a ticket cache; run kinit", path)
	}
	owner := principal{name: cache.DefaultPrincipal.PrincipalName, realm: cache.DefaultPrincipal.Realm}
	entry, ok := cache.GetEntry(ticketGranter(owner.realm))
	if !ok {
		return nil, fmt.Errorf("the ticket cache %s has no ticket-granting ticket; run kinit", path)
	}
	t := &ticket{key: entry.Key, client: owner, start: entry.AuthTime, end: entry.EndTime}
	if !t.valid() {
		return nil, fmt.Errorf("the ticket of %s in %s expired at %s; run kinit", owner, path, t.end.UTC().Format(time.RFC3339))
	}
	return t, t.sealed.Unmarshal(entry.Ticket)
}
