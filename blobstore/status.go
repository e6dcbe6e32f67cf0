package blobstore

import (
	"context"
	"time"
)

// Status is the state of a store, as far as it could be learnt.
type Status struct {
	URL  string   `json:"url"`
	ID   string   `json:"id"`
	Head Revision `json:"head"`
	// Uploads counts those under way on all Nimbuses.
	Uploads int `json:"uploads"`
	// Uncopied counts the commits whose records are not in the bucket yet, the oldest of which is from OldestUncopied.
	Uncopied       int       `json:"uncopied"`
	OldestUncopied time.Time `json:"oldest_uncopied,omitzero"`
	// Problem is why the store cannot be written, if it cannot.
	Problem string `json:"problem,omitempty"`
}

// Status changes nothing.
func (s *Store) Status(ctx context.Context) Status {
	status := Status{URL: s.bucket.String()}
	if err := s.fillStatus(ctx, &status); err != nil {
		status.Problem = err.Error()
	}
	return status
}

func (s *Store) fillStatus(ctx context.Context, status *Status) error {
	h, headErr := s.readHead(ctx)
	status.Head = h.Revision
	if _, err := s.writable(ctx); err != nil {
		return err
	} else if headErr != nil {
		return headErr
	}
	status.ID = s.known().Store
	leases, err := s.zk.Children(ctx, leasesDir)
	if err != nil {
		return err
	}
	status.Uploads = len(leases)
	log, err := s.inspectLog(ctx)
	if status.Uncopied = len(log.uncopied); status.Uncopied > 0 {
		status.OldestUncopied = log.uncopied[0].Time
	}
	return err
}
