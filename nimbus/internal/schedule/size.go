package schedule

import (
	"errors"

	"github.com/nimbo-project/nimbo/internal/limits"
)

const (
	assignmentMemory limits.Name = "assignment_memory"

	// No assignment over either of these can be stored. An executor takes ten bytes at the least, gzipped.
	maxExecutors = 100_000
	maxFigures   = 16 << 20
	// executorWeight is what an assigned executor takes of the leader's memory, with its heartbeats.
	executorWeight = 400
)

// ErrTooLarge says that a topology's assignment does not fit its node.
var ErrTooLarge = errors.New("its assignment is over ZooKeeper's limit of 1 MB; rebalance it to fewer executors")

// room is the memory that is left for assignments. Each is sized before it is built.
type room struct {
	budget     *limits.Budget
	slots      int
	anyWorkers bool // a topology may get more workers than it asks for
}

func newRoom(s Snapshot, memory int64, anyWorkers bool) room {
	r := room{anyWorkers: anyWorkers, budget: assignmentMemory.NewBudget("assignments", memory)}
	for _, supervisor := range s.Supervisors {
		r.slots += len(supervisor.Meta)
	}
	for _, t := range s.Topologies {
		r.budget.Loan().Force(executorWeight * int64(t.assigned()))
	}
	return r
}

// take finds room for what a topology's assignment can grow by. Repairs need none, so running topologies always get them.
func (r room) take(t Topology) error {
	workers := r.slots
	if !r.anyWorkers {
		workers = min(workers, int(t.Base.NumWorkers))
	}
	executors, figures := t.Definition.AssignmentSize(t.Base, workers)
	switch growth := executors - t.assigned(); {
	case executors > maxExecutors || figures > maxFigures:
		return ErrTooLarge
	case growth > 0:
		return r.budget.Loan().Take(executorWeight*int64(growth) + figures)
	}
	return nil
}

func (t Topology) assigned() int {
	if t.Assignment == nil {
		return 0
	}
	return len(t.Assignment.Executors)
}
