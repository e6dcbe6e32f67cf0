package keystore

import (
	"fmt"

	"github.com/nimbo-project/nimbo/internal/textfile"
)

// maxFileMiB is far above a store with every public authority.
const maxFileMiB = 8

func load[T any](role, path string, decode func([]byte) (T, error)) (value T, err error) {
	if path == "" {
		return value, &Error{role, errNotSet}
	}
	data, err := textfile.Load(path, maxFileMiB)
	if err != nil {
		return value, &Error{role, err}
	}
	if value, err = decode(data); err != nil {
		return value, &Error{role, fmt.Errorf("%s: %w", path, err)}
	}
	return value, nil
}
