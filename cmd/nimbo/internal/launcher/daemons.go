package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Daemons makes the commands that run the servers in an installation's jars. It needs no bin/storm.
type Daemons struct{ storm installation }

// FindDaemons finds Storm and Java, and sets this process's environment as the storm command would.
func FindDaemons(ctx context.Context) (Daemons, error) {
	storm, err := findInstallation(ctx)
	switch {
	case errors.Is(err, errNoStorm):
		return Daemons{}, errors.New("cannot find Storm: unpack a release of Apache Storm 2, and set STORM_HOME to it or put its " +
			"bin directory on the PATH; in a clone of Nimbo, `make tools` puts one in .tools/storm")
	case err != nil:
		return Daemons{}, err
	case !storm.has("lib") || !storm.has("lib-worker"):
		return Daemons{}, fmt.Errorf("%s lacks lib or lib-worker; set STORM_HOME to a release of Apache Storm 2", storm.home)
	}
	return Daemons{storm}, nil
}

// Command returns a command that runs a main class. The daemon and its workers read the storm.yaml in confDir, and not the
// installation's.
func (d Daemons) Command(confDir string, jvmOptions []string, class string, args ...string) *exec.Cmd {
	storm := d.storm
	classpath := []string{storm.jarsIn("lib"), storm.jarsIn("extlib"), storm.jarsIn("extlib-daemon")}
	cmd := exec.Command(storm.java, slices.Concat(jvmOptions, []string{
		"-Dstorm.home=" + storm.home,
		"-Dstorm.conf.file=" + filepath.Join(confDir, "storm.yaml"),
		"-cp", strings.Join(classpath, string(os.PathListSeparator)),
		class,
	}, args)...)
	cmd.Env = append(os.Environ(), "STORM_CONF_DIR="+confDir)
	return cmd
}
