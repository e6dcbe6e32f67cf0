package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/ini.v1"
)

func profileName() string { return cmp.Or(os.Getenv("AWS_PROFILE"), "default") }

// sharedFiles returns AWS's configuration and credentials files. Without a home directory, a default one is empty.
func sharedFiles() (config, secrets string) {
	if home, err := os.UserHomeDir(); err == nil {
		config, secrets = filepath.Join(home, ".aws", "config"), filepath.Join(home, ".aws", "credentials")
	}
	return cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config), cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), secrets)
}

func describeProfile() string {
	config, secrets := sharedFiles()
	return fmt.Sprintf("profile %q of %s and %s", profileName(), cmp.Or(secrets, "~/.aws/credentials"), cmp.Or(config, "~/.aws/config"))
}

// loadProfile merges the chosen profile from both shared files. It returns nil if neither has it.
func loadProfile() (map[string]string, error) {
	config, secrets := sharedFiles()
	name := profileName()
	var profile map[string]string
	for _, place := range []struct{ path, section string }{{config, name}, {config, "profile " + name}, {secrets, name}} {
		file, err := loadINI(place.path)
		if err != nil {
			return nil, err
		}
		if !file.HasSection(place.section) {
			continue
		}
		if profile == nil {
			profile = map[string]string{}
		}
		maps.Copy(profile, file.Section(place.section).KeysHash())
	}
	return profile, nil
}

// loadINI reads a file in UTF-8, or in the encoding that its byte order mark names. A missing file is empty.
func loadINI(path string) (*ini.File, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return ini.Empty(), nil
	} else if err != nil {
		return nil, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("decode %s: %w", path, err)
	}
	file, err := ini.LoadSources(ini.LoadOptions{InsensitiveKeys: true, SpaceBeforeInlineComment: true, AllowNestedValues: true}, data)
	if err != nil {
		// The parser's message quotes the line, which may be a secret.
		return nil, fmt.Errorf("%s has a line that is neither [section] nor key = value", path)
	}
	return file, nil
}

var regionName = regexp.MustCompile(`^[\w.-]*$`)

// findRegion returns the configured region, which is empty if the bucket must be asked, and a phrase for messages.
func findRegion(setting string) (region, origin string, err error) {
	// A damaged shared file is reported if and when its credentials are needed.
	profile, _ := loadProfile()
	for _, choice := range []struct{ region, origin string }{
		{setting, "nimbo.s3.region"},
		{os.Getenv("AWS_REGION"), "AWS_REGION"},
		{os.Getenv("AWS_DEFAULT_REGION"), "AWS_DEFAULT_REGION"},
		{profile["region"], describeProfile()},
	} {
		if !regionName.MatchString(choice.region) {
			return "", "", misconfigured("the region %q from %s is not a name such as us-east-1", choice.region, choice.origin)
		} else if choice.region != "" {
			return choice.region, choice.region + ", from " + choice.origin, nil
		}
	}
	return "", "none is set", nil
}
