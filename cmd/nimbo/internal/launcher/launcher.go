// Package launcher starts a topology's main class against a Storm installation, with the class path and system
// properties that Storm's StormSubmitter expects.
package launcher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/nimbo-project/nimbo/conf"
)

// A Job is a main class to run.
type Job struct {
	Jar, Class      string
	Args            []string
	Conf            conf.Source
	Jars            []string
	ServerClasspath bool

	// These go to Storm's dependency resolver as they are.
	Artifacts, Repositories, LocalRepository string
	ProxyURL, ProxyUser, ProxyPassword       string
}

// stopGrace is how long Java has for its shutdown hooks before it is killed.
const stopGrace = 5 * time.Second

// A Launcher is ready to start one job.
type Launcher struct {
	job      Job
	storm    installation
	settings *conf.Settings
}

// New checks the job, and finds Storm and Java. It sets this process's environment as the storm command would, so
// settings that are loaded afterwards lead to the same cluster as the job's.
func New(ctx context.Context, job Job) (*Launcher, error) {
	job.Jars = slices.DeleteFunc(job.Jars, func(jar string) bool { return jar == "" })
	for _, jar := range append([]string{job.Jar}, job.Jars...) {
		if _, err := os.Stat(jar); err != nil {
			return nil, err
		}
	}
	storm, err := findInstallation(ctx)
	if err != nil {
		return nil, err
	}
	settings, err := conf.LoadClient(job.Conf)
	if err != nil {
		return nil, err
	}
	return &Launcher{job, storm, settings}, nil
}

// Exec replaces this process with Java, which so gets the signals and sets the exit status. It returns only on failure.
func (l *Launcher) Exec(ctx context.Context) error {
	args, err := l.arguments(ctx, nil)
	if err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", args[0], syscall.Exec(args[0], args, os.Environ()))
}

// An ExitError says that the main class failed.
type ExitError struct {
	Class string
	// Status is what a shell would report.
	Status int
}

func (e *ExitError) Error() string { return fmt.Sprintf("%s ended with status %d", e.Class, e.Status) }

// Run runs Java as a child, on this process's standard streams, and ends it when the context ends. The extra settings
// beat the job's own.
func (l *Launcher) Run(ctx context.Context, extra map[string]any) error {
	args, err := l.arguments(ctx, extra)
	if err != nil {
		return err
	}
	java := exec.CommandContext(ctx, args[0], args[1:]...)
	java.Stdin, java.Stdout, java.Stderr = os.Stdin, os.Stdout, os.Stderr
	java.Cancel = func() error { return java.Process.Signal(syscall.SIGTERM) }
	java.WaitDelay = stopGrace
	err = java.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &ExitError{l.job.Class, shellStatus(exit.ProcessState)}
	} else if err != nil {
		return fmt.Errorf("run %s: %w", args[0], err)
	}
	return nil
}

func shellStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// arguments fetches the job's artifacts, and returns Java's command line.
func (l *Launcher) arguments(ctx context.Context, extra map[string]any) ([]string, error) {
	job, storm, settings := l.job, l.storm, l.settings
	artifacts, err := storm.resolve(ctx, job)
	if err != nil {
		return nil, err
	}
	options, err := shellquote.Split(storm.jvmOptions)
	if err != nil {
		return nil, fmt.Errorf("STORM_JAR_JVM_OPTS: %w", err)
	}
	var overrides []string
	for _, pair := range job.Conf.Overrides {
		overrides = append(overrides, url.QueryEscape(pair))
	}
	for _, key := range slices.Sorted(maps.Keys(extra)) {
		value, err := json.Marshal(extra[key])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		overrides = append(overrides, url.QueryEscape(key+"="+string(value)))
	}

	args := slices.Concat([]string{
		storm.java, "-client",
		"-Ddaemon.name=",
		"-Dstorm.options=" + strings.Join(overrides, ","),
		"-Dstorm.home=" + storm.home,
		"-Dstorm.log.dir=" + cmp.Or(settings.Storm.String("storm.log.dir"), filepath.Join(storm.home, "logs")),
		"-Djava.library.path=" + settings.Storm.String("java.library.path"),
		"-Dstorm.conf.file=" + job.Conf.File,
		"-cp", storm.classpath(job, settings.Dir(), artifacts),
	}, options, []string{
		"-Dstorm.jar=" + job.Jar,
		"-Dstorm.dependency.jars=" + strings.Join(job.Jars, ","),
		"-Dstorm.dependency.artifacts=" + string(artifacts.JSON()),
		job.Class,
	}, job.Args)
	return args, ctx.Err()
}

func (in installation) classpath(job Job, confDir string, artifacts conf.Map) string {
	lib := "lib-worker"
	if job.ServerClasspath || !in.has(lib) { // Storm 1.x has only lib
		lib = "lib"
	}
	entries := slices.Concat(
		[]string{in.jarsIn("."), in.jarsIn(lib), in.jarsIn("extlib")},
		filepath.SplitList(in.extraClasspath),
		[]string{job.Jar, confDir, filepath.Join(in.home, "bin")},
		job.Jars,
	)
	for _, coordinates := range slices.Sorted(maps.Keys(artifacts)) {
		entries = append(entries, artifacts.String(coordinates))
	}
	// Java would take an empty entry for the working directory.
	return strings.Join(slices.DeleteFunc(entries, func(e string) bool { return e == "" }), string(os.PathListSeparator))
}

// resolve has Storm's own tool fetch the job's artifacts, and returns the file of each.
func (in installation) resolve(ctx context.Context, job Job) (conf.Map, error) {
	files := conf.Map{}
	if job.Artifacts == "" {
		return files, nil
	}
	const tools = "lib-tools/submit-tools"
	if !in.has(tools) {
		return nil, fmt.Errorf("--artifacts needs %s, which the Storm in %s lacks", tools, in.home)
	}
	args := []string{
		"-client", "-cp", in.jarsIn(tools), "org.apache.storm.submit.command.DependencyResolverMain",
		"--artifacts", job.Artifacts, "--artifactRepositories", job.Repositories,
	}
	for _, flag := range [][]string{
		{"--mavenLocalRepositoryDirectory", job.LocalRepository},
		{"--proxyUrl", job.ProxyURL}, {"--proxyUsername", job.ProxyUser}, {"--proxyPassword", job.ProxyPassword},
	} {
		if flag[1] != "" {
			args = append(args, flag...)
		}
	}
	resolver := exec.CommandContext(ctx, in.java, args...)
	resolver.Stderr = os.Stderr
	out, err := resolver.Output()
	if err == nil {
		files, err = conf.ParseJSON(out)
	}
	if err != nil {
		return nil, fmt.Errorf("resolve the artifacts %s: %w", job.Artifacts, cmp.Or(ctx.Err(), err))
	}
	return files, nil
}
