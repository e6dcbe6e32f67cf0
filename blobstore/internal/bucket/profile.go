package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/kballard/go-shellquote"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

// profile is the chosen profile of AWS's two shared files. It is empty if neither has it.
type profile struct {
	awsconfig.SharedConfig
	name            string
	config, secrets sharedFile
}

// readProfile returns, with an error, a profile that is empty but can be named.
func readProfile(variables awsconfig.EnvConfig) (profile, error) {
	p := profile{name: cmp.Or(variables.SharedConfigProfile, "default")}
	p.config = readSharedFile(cmp.Or(variables.SharedConfigFile, awsconfig.DefaultSharedConfigFilename()))
	p.secrets = readSharedFile(cmp.Or(variables.SharedCredentialsFile, awsconfig.DefaultSharedCredentialsFilename()))
	// The SDK skips a section of the configuration file that lacks the word "profile".
	if section := "[profile " + p.name + "]"; p.name != "default" && !strings.Contains(p.config.text, section) {
		p.config.text = strings.ReplaceAll(p.config.text, "["+p.name+"]", section)
	}

	err := p.withFiles(func(config, secrets []string) (err error) {
		p.SharedConfig, err = awsconfig.LoadSharedConfigProfile(context.Background(), p.name, func(o *awsconfig.LoadSharedConfigOptions) {
			o.ConfigFiles = config
			o.CredentialsFiles = secrets
		})
		return err
	})
	_, missing := err.(awsconfig.SharedConfigProfileNotExistError) //nolint:errorlint // a wrapped one is about source_profile
	switch {
	case err == nil, missing && os.Getenv("AWS_PROFILE") == "":
		return p, nil
	case missing:
		return p, fmt.Errorf("AWS_PROFILE names a profile that is in neither file%s", p.unreadable())
	case strings.Contains(err.Error(), "partial credentials"):
		return p, errors.New("the profile lacks the access key or the secret key")
	}
	return p, errors.New(firstLine(err.Error()))
}

// firstLine drops what the SDK joins to a value from the indented lines below it. A stray line may be a secret.
func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func (p profile) String() string {
	return fmt.Sprintf("profile %q of %s and %s", p.name, p.secrets.path, p.config.path)
}

func (p profile) setting(value string) setting { return setting{firstLine(value), p.String()} }

// givesCredentials reports whether the profile has keys or says how to get them.
func (p profile) givesCredentials() bool {
	return p.Credentials.HasKeys() || cmp.Or(p.RoleARN, p.CredentialProcess, p.LoginSession,
		p.SSOSessionName, p.SSOStartURL, p.SSORegion, p.SSOAccountID, p.SSORoleName) != ""
}

// unreadable returns, to end a message with, the reason why a file was skipped.
func (p profile) unreadable() string {
	if err := cmp.Or(p.secrets.err, p.config.err); err != nil {
		return fmt.Sprintf(" (%v)", err)
	}
	return ""
}

// withFiles calls load with paths from which the SDK can read each file's text, once.
func (p profile) withFiles(load func(config, secrets []string) error) error {
	return p.config.withPaths(func(config []string) error {
		return p.secrets.withPaths(func(secrets []string) error { return load(config, secrets) })
	})
}

// sharedFile is one of AWS's shared files. One that is missing or cannot be read is empty, as for AWS's SDKs.
type sharedFile struct {
	path   string
	stored string // as it is on disk
	text   string // as the SDK must see it
	err    error  // why it cannot be read, if it is there
}

func readSharedFile(path string) sharedFile {
	stored, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return sharedFile{path: path}
	} else if err != nil {
		return sharedFile{path: path, err: err}
	}
	text, err := textfile.Decode(stored)
	text = keepQuotes(emptyKey.ReplaceAllString(text, ""))
	return sharedFile{path: path, stored: string(stored), text: text, err: err}
}

// emptyKey is a line to drop: the SDK reports a missing half of a pair, but goes on to another source if it is empty.
var emptyKey = regexp.MustCompile(`(?m)^aws_(access_key_id|secret_access_key)[ \t]*=[ \t]*$`)

var quotedProcess = regexp.MustCompile(`(?m)^([ \t]*credential_process[ \t]*=[ \t]*)(["'].*["'])`)

// keepQuotes protects a command such as "/opt/my tool" "an argument" from the SDK, which strips the first and last
// quote of a value. A whole command line in one pair of quotes is left to it.
func keepQuotes(text string) string {
	return quotedProcess.ReplaceAllStringFunc(text, func(line string) string {
		parts := quotedProcess.FindStringSubmatch(line)
		words, err := shellquote.Split(parts[2])
		if err != nil || len(words) == 0 {
			return line
		}
		if _, err := exec.LookPath(words[0]); err != nil && len(words) == 1 {
			return line
		}
		return parts[1] + "exec " + parts[2]
	})
}

// withPaths calls use with the file's path, or with none if it is empty. The SDK reads only from paths, so text that
// differs from what is stored goes through a pipe, which leaves no copy of a secret on disk.
func (f sharedFile) withPaths(use func([]string) error) error {
	switch f.text {
	case "":
		return use([]string{})
	case f.stored:
		return use([]string{f.path})
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	go func() {
		_, _ = io.WriteString(writer, f.text) // fails only once nobody reads
		_ = writer.Close()
	}()
	return use([]string{fmt.Sprint("/dev/fd/", reader.Fd())})
}
