package api

import (
	"context"
	"errors"
)

func (handlers) NimboListReleases(ctx context.Context, name string) (string, error) {
	return answerJSON(ctx, name, func(*call) (any, error) { return nil, errors.ErrUnsupported })
}

func (handlers) NimboRollback(ctx context.Context, name string, _, _, _ int32) (string, error) {
	return answerJSON(ctx, name, func(*call) (any, error) { return nil, errors.ErrUnsupported })
}
