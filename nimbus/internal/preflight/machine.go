package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/nimbo-project/nimbo/internal/transport"
)

func (c *check) network(ctx context.Context) {
	s := c.settings
	if _, err := net.DefaultResolver.LookupHost(ctx, s.Host); err != nil {
		c.say(noted, fmt.Sprintf("supervisors must reach this Nimbus as %s (storm.local.hostname), which does not resolve here", s.Host))
	} else {
		c.say(passed, "resolve "+s.Host+", the name at which supervisors must reach this Nimbus")
	}
	endpoints, err := transport.NimbusEndpoints(s, nil)
	if err != nil {
		c.say(skipped, "the Thrift ports: put their security right first")
	}
	for _, e := range endpoints {
		c.port(e.Setting, net.JoinHostPort(s.BindAddress, strconv.Itoa(e.Port)))
	}
	if s.HTTPAddress != "" {
		c.port("nimbo.http.address", s.HTTPAddress)
	}
}

// port holds the address for an instant, and accepts no connection.
func (c *check) port(setting, address string) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		c.say(noted, fmt.Sprintf("%s (%s) is in use; stop what listens there before you start Nimbo", address, setting))
		return
	}
	if err == nil {
		err = listener.Close()
	}
	c.tried(fmt.Sprintf("listen on %s (%s)", address, setting), err)
}

func (c *check) localFiles(context.Context) {
	c.tried("keep local copies in "+c.settings.BlobsDir, writableTree(c.settings.BlobsDir))
	if log := c.settings.AccessLog; log != "" && log != "-" {
		c.tried("append to "+log+" (nimbo.access.log)", appendable(log))
	}
}

// writableTree tries dir, or the nearest parent that exists. It creates no directory, which might get the wrong owner.
func writableTree(dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return writableTree(filepath.Dir(dir))
	}
	return writable(dir)
}

func writable(dir string) error {
	file, err := os.CreateTemp(dir, ".nimbo-check-*")
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot create a file in %s: %w", dir, cause.Err)
	} else if err != nil {
		return err
	}
	_, err = file.WriteString("\n") // a full disk may still take an empty file
	return errors.Join(err, file.Close(), os.Remove(file.Name()))
}

func appendable(name string) error {
	// A pipe without a reader would block the call.
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return writable(filepath.Dir(name))
	} else if err != nil {
		return err
	}
	return file.Close()
}
