package conf

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func example(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// loadExample loads a storm.yaml as a container would, with its command's arguments, and wants nothing to remark on.
func loadExample(t *testing.T, text string, args ...string) *Settings {
	t.Helper()
	t.Setenv("STORM_CONF_DIR", inTree(t, map[string]string{mainFile: text}))
	var src Source
	for i, arg := range args {
		if arg == "-c" {
			src.Overrides = append(src.Overrides, args[i+1])
		}
	}
	s := load(t, LoadNimbus, src)
	equal(t, "remarks", append(s.Warnings, s.Ignored...), nil)
	return s
}

func TestCommentedSettingsOfTheExample(t *testing.T) {
	commented := regexp.MustCompile(`(?m)^# ((?:nimbo|nimbus|storm)\.[\w.]+: )`)
	text := commented.ReplaceAllString(example(t, mainFile), "$1")
	equal(t, "KMS key", loadExample(t, text).Store.KMSKeyID, "alias/storm")
}

func TestComposeExample(t *testing.T) {
	var compose struct {
		Configs  map[string]struct{ Content string }
		Services map[string]struct{ Command, Volumes []string }
	}
	equal(t, "error", yaml.Unmarshal([]byte(example(t, "compose.yaml")), &compose), nil)
	for _, name := range []string{"nimbo-1", "nimbo-2"} {
		service := compose.Services[name]
		s := loadExample(t, compose.Configs["storm"].Content, service.Command...)
		equal(t, "advertised name", s.Host, name)
		equal(t, "volumes", service.Volumes, nil)
	}
}

func TestKubernetesExample(t *testing.T) {
	type object struct {
		Kind     string
		Metadata struct{ Name, Namespace string }
		Data     map[string]string
		Spec     struct {
			ServiceName string `yaml:"serviceName"`
			Replicas    int
			Template    struct {
				Spec struct{ Containers []struct{ Args []string } }
			}
		}
	}
	objects := map[string]object{}
	for decoder := yaml.NewDecoder(strings.NewReader(example(t, "kubernetes.yaml"))); ; {
		var o object
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		objects[o.Kind] = o
	}

	set := objects["StatefulSet"]
	equal(t, "service", set.Spec.ServiceName, objects["Service"].Metadata.Name)
	equal(t, "replicas", set.Spec.Replicas, 2)
	for i := range set.Spec.Replicas {
		pod := fmt.Sprint(set.Metadata.Name, "-", i)
		args := strings.ReplaceAll(strings.Join(set.Spec.Template.Spec.Containers[0].Args, " "), "$(POD_NAME)", pod)
		s := loadExample(t, objects["ConfigMap"].Data[mainFile], strings.Fields(args)...)
		equal(t, "advertised name", s.Host, fmt.Sprintf("%s.%s.%s.svc.cluster.local", pod, set.Spec.ServiceName, set.Metadata.Namespace))
		equal(t, "HTTP address", s.HTTPAddress, ":6680")
	}
}
