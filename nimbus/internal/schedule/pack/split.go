package pack

import "slices"

// split finds workers for the parts that a node has chosen. Mostly the last part fits into the workers that the others
// have. If not, it starts again: first with each group in as few workers as will hold it, and then in every way.
func (s *search) split(c *choice) bool {
	empty := Site{Node: c.site.Node}
	site, ok := s.insert(c.site, c.parts[len(c.parts)-1:], 0, false)
	if !ok && len(c.parts) > 1 {
		site, ok = s.insert(empty, c.parts, 0, false)
	}
	if !ok {
		site, ok = s.insert(empty, c.parts, 0, true)
	}
	if ok {
		c.site = site
	}
	return ok
}

// insert adds the parts to a site, the first of them to the workers from an index on. With anyCount it also tries giving
// a worker fewer than it has room for.
func (s *search) insert(site Site, parts []Part, from int, anyCount bool) (Site, bool) {
	if len(parts) == 0 {
		return site, true
	}
	part := parts[0]
	for i := from; i <= len(site.Workers) && s.steps > 0; i++ { // the last is a new one
		w := s.reloadWorker(site, i)
		if w == nil {
			break
		}
		for n := min(s.site.room(w, part.Group), part.Count); n > 0; n-- {
			s.site.add(w, part.Group, n)
			rest, next := parts[1:], 0
			if n < part.Count {
				rest = slices.Concat([]Part{{Group: part.Group, Count: part.Count - n}}, rest)
				next = i + 1
			}
			if whole, ok := s.insert(s.site.result(), rest, next, anyCount); ok {
				return whole, true
			}
			if !anyCount || s.steps <= 0 {
				break
			}
			w = s.reloadWorker(site, i)
		}
	}
	return site, false
}

// reloadWorker puts the site back as it was, and returns a worker of it. One past the last is a new worker, or nil.
func (s *search) reloadWorker(site Site, i int) *worker {
	s.reload(site)
	if i == len(site.Workers) {
		return s.site.open()
	}
	return s.site.workers[i]
}

func (s *search) reload(site Site) {
	cost := 1
	for _, parts := range site.Workers {
		cost += len(parts)
	}
	s.step(cost)
	s.site.index = site.Node
	s.site.load(s.nodes, site.Workers)
}
