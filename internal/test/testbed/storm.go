package testbed

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// StormInstall is an installation of Apache Storm.
type StormInstall struct {
	Home    string
	Version string // such as 2.8.3

	java string
	env  []string // for all that it runs
}

// mainClasses is what bin/storm would run, for an installation that has only the jars.
var mainClasses = map[string]string{
	"activate":           "command.Activate",
	"blobstore":          "command.Blobstore",
	"deactivate":         "command.Deactivate",
	"get-errors":         "command.GetErrors",
	"kill":               "command.KillTopology",
	"list":               "command.ListTopologies",
	"monitor":            "command.Monitor",
	"rebalance":          "command.Rebalance",
	"set_log_level":      "command.SetLogLevel",
	"upload-credentials": "command.UploadCredentials",
	"nimbus":             "daemon.nimbus.Nimbus",
	"supervisor":         "daemon.supervisor.Supervisor",
	"ui":                 "daemon.ui.UIServer",
}

var findStorm = sync.OnceValues(func() (*StormInstall, error) {
	java, hasJava := jdkProgram("java")
	home, found := installed("storm")
	if given := os.Getenv("STORM_HOME"); given != "" {
		home, found = given, true
	}
	if !hasJava || !found {
		return nil, missing("Storm (needs Java 17, then `make tools` or STORM_HOME)")
	}
	return stormAt(home, java)
})

func stormAt(home, java string) (*StormInstall, error) {
	jars, _ := filepath.Glob(filepath.Join(home, "lib", "storm-core-*.jar"))
	if len(jars) != 1 || !filepath.IsAbs(home) {
		return nil, fmt.Errorf("%s is not the absolute path of a Storm installation, with one lib/storm-core-*.jar", home)
	}
	version := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(jars[0]), "storm-core-"), ".jar")
	return &StormInstall{Home: home, Version: version, java: java}, nil
}

// Storm returns the installation in STORM_HOME, or else the one in .tools.
func Storm(t testing.TB) *StormInstall {
	t.Helper()
	s, err := findStorm()
	check(t, err)
	return s
}

// Storm1 returns the Storm 1.x release in STORM1_HOME, which runs on the Java in STORM1_JAVA_HOME if that is set.
// Without one the test is skipped, even in CI.
func Storm1(t testing.TB) *StormInstall {
	t.Helper()
	home := os.Getenv("STORM1_HOME")
	if home == "" {
		skip(t, "Storm 1.x (needs a release in STORM1_HOME, and Java 8 in STORM1_JAVA_HOME)")
	}
	s, err := stormAt(home, "")
	check(t, err)
	if !strings.HasPrefix(s.Version, "1.") || !exists(s.script()) {
		t.Fatalf("STORM1_HOME must be a release of Storm 1.x with its bin/storm; %s has Storm %s", home, s.Version)
	}
	// Its script would look for /usr/bin/python, which few systems still have.
	s.env = []string{"PYTHON=" + cmp.Or(os.Getenv("PYTHON"), "python3")}
	if javaHome := os.Getenv("STORM1_JAVA_HOME"); javaHome != "" {
		s.env = append(s.env, "JAVA_HOME="+javaHome)
	}
	return s
}

// LauncherEnv returns the environment in which nimbo jar and nimbo deploy use this installation.
func (s *StormInstall) LauncherEnv() []string {
	return []string{"STORM_HOME=" + s.Home, "STORM_JAR_JVM_OPTS=" + strings.Join(quickJVM, " ")}
}

// Run runs `storm args...` to its end with the settings as its storm.yaml. stdin may be nil. Storm prints its log, and
// with it most commands' results, to stdout.
func (s *StormInstall) Run(t testing.TB, settings map[string]any, stdin io.Reader, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	env, argv, err := s.command(t.TempDir(), settings, args)
	check(t, err)

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	var out, errOut strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &out, &errOut
	cmd.WaitDelay = time.Second
	check(t, spawn(cmd))
	if err := cmd.Wait(); err != nil && !cmd.ProcessState.Exited() {
		t.Fatalf("storm %q did not finish: %v\n%s%s", args, err, &out, &errOut)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// MustRun is Run for a command that takes no input and has to succeed. It returns stdout.
func (s *StormInstall) MustRun(t testing.TB, settings map[string]any, args ...string) string {
	t.Helper()
	stdout, stderr, code := s.Run(t, settings, nil, args...)
	if code != 0 {
		t.Fatalf("storm %q exited with code %d:\n%s%s", args, code, stdout, stderr)
	}
	return stdout
}

// command writes the settings into dir, which also takes the logs, and returns how to run `storm args...`.
func (s *StormInstall) command(dir string, settings map[string]any, args []string) (env, argv []string, err error) {
	config, err := writeConfig(dir, With(map[string]any{
		"storm.local.hostname": loopback,
		"storm.local.dir":      filepath.Join(dir, "local"),
		"storm.log.dir":        dir,
	}, settings))
	if err != nil {
		return nil, nil, err
	}
	env = []string{"STORM_CONF_DIR=" + dir}
	if exists(s.script()) {
		// The script starts several JVMs, and has no option that reaches them all.
		env = append(env, "JAVA_TOOL_OPTIONS="+strings.Join(quickJVM, " ")+" "+os.Getenv("JAVA_TOOL_OPTIONS"))
		return append(env, s.env...), slices.Concat([]string{s.script()}, args, []string{"--config", config}), nil
	}

	launch, err := s.launch(dir, args[0], args[1:])
	childopts, _ := settings[args[0]+".childopts"].(string)
	return append(env, s.env...), slices.Concat([]string{s.java}, quickJVM, strings.Fields(childopts), []string{
		"-Dstorm.home=" + s.Home,
		"-Dstorm.conf.file=" + config,
		"-Dstorm.log.dir=" + dir,
	}, launch), err
}

// launch returns the part of a Java command line that depends on the command.
func (s *StormInstall) launch(dir, command string, args []string) ([]string, error) {
	if command == "jar" {
		return s.launchJar(dir, args)
	}
	class, ok := mainClasses[command]
	if !ok {
		return nil, fmt.Errorf("the test bed cannot run `storm %s` without bin/storm", command)
	}
	options := []string{"-cp", classpath(s.jars("lib"), s.jars("lib-webapp"), dir)}
	if strings.HasPrefix(class, "daemon.") {
		options = append(options, "-Xmx512m", "-Ddaemon.name="+command, "-Dlogfile.name="+command+".log",
			"-Dlog4j.configurationFile="+filepath.Join(s.Home, "log4j2", "cluster.xml"))
	}
	return slices.Concat(options, []string{"org.apache.storm." + class}, args), nil
}

// launchJar takes JAR CLASS ARG..., with --jars LIST and each -c KEY=VALUE anywhere among them.
func (s *StormInstall) launchJar(dir string, args []string) ([]string, error) {
	dependencies := ""
	if i := slices.Index(args, "--jars"); i >= 0 && i+1 < len(args) {
		dependencies, args = args[i+1], slices.Concat(args[:i], args[i+2:])
	}
	var options []string
	for i := slices.Index(args, "-c"); i >= 0 && i+1 < len(args); i = slices.Index(args, "-c") {
		options = append(options, url.QueryEscape(args[i+1]))
		args = slices.Concat(args[:i], args[i+2:])
	}
	if len(args) < 2 {
		return nil, fmt.Errorf("storm jar needs a jar and a class, not %q", args)
	}
	paths := strings.FieldsFunc(dependencies, func(r rune) bool { return r == ',' })
	return append([]string{
		"-Dstorm.options=" + strings.Join(options, ","),
		"-Dstorm.jar=" + args[0],
		"-Dstorm.dependency.jars=" + dependencies,
		"-Dstorm.dependency.artifacts={}",
		"-cp", classpath(append([]string{s.jars("lib-worker"), args[0], dir}, paths...)...),
	}, args[1:]...), nil
}

func (s *StormInstall) script() string { return filepath.Join(s.Home, "bin", "storm") }

func (s *StormInstall) jars(dir string) string { return filepath.Join(s.Home, dir, "*") }

func classpath(entries ...string) string { return strings.Join(entries, string(os.PathListSeparator)) }
