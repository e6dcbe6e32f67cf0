package api

import (
	"context"
	"errors"
)

func (handlers) NimboListSupervisors(ctx context.Context) (string, error) {
	return answerJSON(ctx, "", func(*call) (any, error) { return nil, errors.ErrUnsupported })
}

func (handlers) NimboSetDrained(ctx context.Context, host string, _ bool) error {
	return do(ctx, host, func(*call) error { return errors.ErrUnsupported })
}
