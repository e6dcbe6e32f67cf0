package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrUnsupported refuses one of Nimbo's own calls when the leader is a Java Nimbus, or a Nimbo that is too old for it.
var ErrUnsupported = fmt.Errorf("the leading Nimbus is a Java Nimbus or an older Nimbo: %w", errors.ErrUnsupported)

// own explains the failure of one of Nimbo's own calls.
func own(err error) error {
	if unknownMethod(err) {
		return ErrUnsupported
	}
	return err
}

// decoded returns the result of one of Nimbo's own calls.
func decoded[T any](reply string, err error) (result T, _ error) {
	if err != nil {
		return result, own(err)
	}
	err = json.Unmarshal([]byte(reply), &result)
	return result, err
}

// ask makes one of Nimbo's own calls that is safe to repeat, and returns its result.
func ask[T any](ctx context.Context, c *Client, question func(*conn) (string, error)) (result T, err error) {
	err = c.call(ctx, func(nimbus *conn) (err error) {
		result, err = decoded[T](question(nimbus))
		return err
	})
	return result, err
}
