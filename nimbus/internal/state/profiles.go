package state

import (
	"context"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// CountProfileRequests returns how many of a topology's profiler requests no supervisor has carried out yet.
func (s *State) CountProfileRequests(ctx context.Context, id string) (int, error) {
	names, err := coord.List(ctx, s.zk, profilerDir+"/"+id)
	return len(names), err
}
