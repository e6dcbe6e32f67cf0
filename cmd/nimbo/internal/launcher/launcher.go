// Package launcher starts a topology's main class against a Storm installation, with the class path and system
// properties that Storm's StormSubmitter expects.
package launcher

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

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

// Exec replaces this process with Java, which so gets the signals and sets the exit status. It returns only on failure.
func Exec(ctx context.Context, job Job) error {
	job.Jars = slices.DeleteFunc(job.Jars, func(jar string) bool { return jar == "" })
	for _, jar := range append([]string{job.Jar}, job.Jars...) {
		if _, err := os.Stat(jar); err != nil {
			return err
		}
	}
	storm, err := findInstallation(ctx)
	if err != nil {
		return err
	}
	settings, err := conf.LoadClient(job.Conf)
	if err != nil {
		return err
	}
	artifacts, err := storm.resolve(ctx, job)
	if err != nil {
		return err
	}
	options, err := shellquote.Split(storm.jvmOptions)
	if err != nil {
		return fmt.Errorf("STORM_JAR_JVM_OPTS: %w", err)
	}
	overrides := make([]string, len(job.Conf.Overrides))
	for i, pair := range job.Conf.Overrides {
		overrides[i] = url.QueryEscape(pair)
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
	if err := ctx.Err(); err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", storm.java, syscall.Exec(storm.java, args, os.Environ()))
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
