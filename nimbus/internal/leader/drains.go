package leader

// drainedHosts is the set at one moment. It is never modified.
type drainedHosts struct {
	hosts map[string]bool
}

// loadDrains reads what earlier leaders have left.
func (s *Scheduler) loadDrains() error {
	hosts, err := s.state.Drained(s.fence.ctx)
	drained := &drainedHosts{hosts: map[string]bool{}}
	for _, host := range hosts {
		drained.hosts[host] = true
	}
	s.drained.Store(drained)
	return err
}

// Drained reports whether a host is closed to new workers, and is to lose those that it has.
func (s *Scheduler) Drained(host string) bool { return s.drained.Load().hosts[host] }
