package topology

import "strings"

// The supervisor rule for what a topology adds to its workers' command line and environment.

const keyEnvironment = "topology.environment"

// commandLine adds up what a topology passes to a new process.
type commandLine struct {
	*inspection
	bytes int
}

func (in *inspection) command() {
	c := commandLine{inspection: in}
	c.environment()
	c.options("topology.worker.childopts")
	c.options("topology.worker.gc.childopts")
	c.options("topology.worker.logwriter.childopts")
	c.classpath()
	const keyLogging = "topology.logging.config"
	c.add(keyLogging, c.measure(keyLogging, in.Conf.String(keyLogging)))
	if c.bytes > maxCommandBytes {
		in.report(limitCommand.Errorf("%s, the classpath and the childopts take %d bytes together; the limit is %d", keyEnvironment, c.bytes, maxCommandBytes))
	}
}

// measure returns the length of a text that goes into an argument. Messages do not show it, since it may be a secret.
func (c *commandLine) measure(source, text string) int {
	if strings.Contains(text, "\x00") {
		c.refuse("%s has a NUL character, which a process cannot be given", source)
	}
	return len(text)
}

// add counts one argument or variable.
func (c *commandLine) add(source string, bytes int) {
	const overhead = 9 // its pointer and its final NUL
	c.bytes += bytes + overhead
	if bytes > maxArgumentBytes {
		c.report(limitCommand.Errorf("%s makes an argument of %d bytes for a worker; the limit is %d", source, bytes, maxArgumentBytes))
	}
}

func (c *commandLine) environment() {
	variables := c.Conf.Map(keyEnvironment)
	for _, name := range sortedKeys(variables) {
		source := keyEnvironment + ": " + shown(name)
		value, ok := variables[name].(string)
		if !ok {
			c.refuse("%s must be a string, not %s", source, shown(variables[name]))
		}
		if strings.Contains(name, "=") {
			c.refuse("%s has '=' in its name", source)
		}
		c.add(source, c.measure(source, name+"="+value))
	}
}

func (c *commandLine) options(key string) {
	arguments := c.Conf.Strings(key)
	if text, ok := c.Conf[key].(string); ok { // the items of a list are not split
		arguments = strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n\v\f\r", r) })
	}
	// The placeholders that a supervisor replaces by something longer.
	growth := map[string]int{
		"%TOPOLOGY-ID%": len(c.ID) - len("%TOPOLOGY-ID%"),
		"%WORKER-ID%":   36 - len("%WORKER-ID%"), // a UUID
		"%ID%":          len("65535") - len("%ID%"),
	}
	for _, argument := range arguments {
		bytes := c.measure(key, argument)
		for placeholder, more := range growth {
			bytes += more * strings.Count(argument, placeholder)
		}
		c.add(key, bytes)
	}
}

func (c *commandLine) classpath() {
	bytes := 0
	for _, key := range []string{"topology.classpath.beginning", "topology.classpath"} {
		for _, entry := range c.Conf.Strings(key) {
			bytes += c.measure(key, entry) + len(":")
		}
	}
	directory := c.cluster.String("storm.local.dir") + "/supervisor/stormdist/" + c.ID + "/" // if the supervisor's is like ours
	for _, key := range DependencyKeys(c.Code) {
		bytes += len(directory) + len(key) + len(":")
	}
	for range 2 { // for the log writer, and for the worker that it starts
		c.add("topology.classpath, with topology.classpath.beginning and the dependencies,", bytes)
	}
}
