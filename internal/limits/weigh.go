package limits

import "reflect"

// Roughly what Go spends on a map beside its entries, and on one JSON value with its place in a list or map.
const (
	mapCost   = 320
	valueCost = 64
)

// WeighJSON estimates the memory that JSON text takes when it is parsed into maps and lists. It allocates nothing.
func WeighJSON[T string | []byte](text T) int64 {
	weight := int64(len(text))
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{':
			weight += mapCost
		case c == '[', c == ',', c == ':':
			weight += valueCost
		}
	}
	return weight
}

// Weigh estimates the memory that a value refers to. What it refers to twice counts twice, and it must have no cycle.
func Weigh(value any) int64 { return weigh(reflect.ValueOf(value)) }

func weigh(v reflect.Value) (weight int64) {
	switch v.Kind() {
	case reflect.String:
		return int64(v.Len())
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			return int64(v.Elem().Type().Size()) + weigh(v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			weight += weigh(v.Field(i))
		}
	case reflect.Slice:
		element := v.Type().Elem()
		weight = int64(v.Cap()) * int64(element.Size())
		for i := 0; i < v.Len() && element.Kind() != reflect.Uint8; i++ {
			weight += weigh(v.Index(i))
		}
	case reflect.Map:
		entry := int64(v.Type().Key().Size() + v.Type().Elem().Size())
		if v.Len() > 0 {
			weight = max(mapCost, 2*entry*int64(v.Len())) // a map can be half empty
		}
		for key, value := range v.Seq2() {
			weight += weigh(key) + weigh(value)
		}
	}
	return weight
}
