package topology

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nimbo-project/nimbo/conf"
)

// parseYAML reads a conf file of another Storm version. As in Storm, the last
// of a repeated setting wins.
func parseYAML(name string, data []byte) (conf.Map, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	c := conf.Map{}
	if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
		return c, nil
	}
	root := document.Content[0]
	if root.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("%s is not a map of settings", name)
	}
	spellBooleans(root)
	for i := 0; i+1 < len(root.Content); i += 2 {
		var value any
		if err := root.Content[i+1].Decode(&value); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		c[root.Content[i].Value] = value
	}
	return conf.ParseJSON(c.JSON()) // leaves only the types of a parsed conf
}

// spellBooleans rewrites the booleans that Storm's YAML 1.1 has and YAML 1.2 lacks.
func spellBooleans(n *yaml.Node) {
	for _, child := range n.Content {
		spellBooleans(child)
	}
	if n.Kind != yaml.ScalarNode || n.Style != 0 {
		return
	}
	switch strings.ToLower(n.Value) {
	case "yes", "on":
		n.Tag, n.Value = "!!bool", "true"
	case "no", "off":
		n.Tag, n.Value = "!!bool", "false"
	}
}
