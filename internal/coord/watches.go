package coord

import "sync"

type watchKey struct {
	path     string
	children bool
}

type watch struct {
	fired chan struct{}
	armed bool // the server knows of it
}

// watches shares one watch per path among callers, since the ZooKeeper client keeps each until it fires.
type watches struct {
	mu  sync.Mutex
	all map[watchKey]*watch
}

// add returns the channel for key, calling arm unless the server already watches it.
func (ws *watches) add(key watchKey, arm func() error) (<-chan struct{}, error) {
	ws.mu.Lock()
	w := ws.all[key]
	if w == nil {
		if ws.all == nil {
			ws.all = map[watchKey]*watch{}
		}
		w = &watch{fired: make(chan struct{})}
		ws.all[key] = w
	}
	armed := w.armed
	ws.mu.Unlock()

	if armed {
		return w.fired, nil
	}
	err := arm()
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if err == nil {
		w.armed = true
		return w.fired, nil
	}
	if !w.armed && ws.all[key] == w { // nothing else would remove it; a caller who shares it wakes early
		close(w.fired)
		delete(ws.all, key)
	}
	return nil, err
}

func (ws *watches) fire(keys ...watchKey) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, key := range keys {
		if w := ws.all[key]; w != nil {
			close(w.fired)
			delete(ws.all, key)
		}
	}
}

// interrupt wakes every watcher. The watches stay armed, because the server restores them when the session reconnects.
func (ws *watches) interrupt() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for key, w := range ws.all {
		close(w.fired)
		ws.all[key] = &watch{fired: make(chan struct{}), armed: w.armed}
	}
}
