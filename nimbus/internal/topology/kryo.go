package topology

import (
	"fmt"

	"github.com/nimbo-project/nimbo/conf"
)

// setKryo unites the serializers and decorators of all components, since all
// tasks must encode tuples alike. The topology's own entries win.
func setKryo(own, merged conf.Map, parts []part) error {
	k := kryo{serializers: map[string]any{}, decorators: map[string]bool{}}
	for _, p := range parts {
		if err := k.add(p.conf); err != nil {
			return p.blame(err)
		}
	}
	if err := k.add(merged); err != nil {
		return err
	}
	own[keyKryoRegister], own[keyKryoDecorators] = k.serializers, sortedList(k.decorators)
	return nil
}

const (
	keyKryoRegister   = "topology.kryo.register"
	keyKryoDecorators = "topology.kryo.decorators"
)

type kryo struct {
	serializers map[string]any // class to serializer class, or nil for the default
	decorators  map[string]bool
}

func (k kryo) add(c conf.Map) error {
	for _, entry := range list(c, keyKryoDecorators) {
		class, ok := entry.(string)
		if !ok {
			return fmt.Errorf("%s must be a list of class names", keyKryoDecorators)
		}
		k.decorators[class] = true
	}
	for _, entry := range list(c, keyKryoRegister) {
		switch entry := entry.(type) {
		case string:
			k.serializers[entry] = nil
		case map[string]any:
			for class, serializer := range entry {
				if _, ok := serializer.(string); !ok && serializer != nil {
					return fmt.Errorf("%s: the serializer of %q must be a class name", keyKryoRegister, class)
				}
				k.serializers[class] = serializer
			}
		default:
			return fmt.Errorf("%s must list class names, or maps from class to serializer", keyKryoRegister)
		}
	}
	return nil
}
