package conf

import (
	"maps"
	"slices"
	"strings"
)

// A Review is all that there is to say about a daemon's configuration, even one that LoadNimbus refuses.
type Review struct {
	// Refused, Warnings and Ignored hold a sentence each, with the setting's file and line where it has one.
	Refused, Warnings, Ignored []string
	// Settings has defaults in place of what is refused. It is nil if a file is unreadable or no default will do.
	Settings *Settings

	loader *loader
}

// ReviewNimbus reads what LoadNimbus reads.
func ReviewNimbus(src Source) *Review {
	l := nimbusLoader(src)
	settings, err := l.settings()
	r := &Review{Settings: settings, Warnings: l.warnings, loader: l}
	if err != nil {
		r.Refused = strings.Split(err.Error(), "\n")
		r.Settings = l.withoutRefused()
	}
	if r.Settings != nil {
		for _, warning := range r.Settings.Warnings {
			if !slices.Contains(r.Warnings, warning) {
				r.Warnings = append(r.Warnings, warning)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.user.values)) {
		if isIgnored(key) && !slices.Contains(l.refused, key) && !r.warnsOf(key) {
			r.Ignored = append(r.Ignored, l.where(key)+" has no effect on Nimbo")
		}
	}
	return r
}

// withoutRefused loads again without the refused keys, and then without those that they were hiding.
func (l *loader) withoutRefused() *Settings {
	if l.unreadable {
		return nil
	}
	next := newLoader(true)
	next.dir = l.dir
	next.add(l.user, nil)
	for _, key := range l.refused {
		delete(next.user.values, key)
	}
	settings, err := next.settings()
	if err != nil && len(next.user.values) < len(l.user.values) {
		return next.withoutRefused()
	}
	return settings
}

func (r *Review) warnsOf(key string) bool {
	return slices.ContainsFunc(r.Warnings, func(w string) bool { return strings.HasPrefix(w, r.loader.where(key)+" ") })
}

// Refuses reports whether a refused key starts with one of the prefixes. An unknown nimbo.* key counts as
// nimbo.store.url, since it may have been meant to say where the store is.
func (r *Review) Refuses(prefixes ...string) bool {
	return slices.ContainsFunc(r.loader.refused, func(key string) bool {
		if isOurs(key) && nimboKeys[key] == nil {
			key = storeURLKey
		}
		return hasPrefix(key, prefixes...)
	})
}

// Locate puts a file and line before a message that starts with a setting's key.
func (r *Review) Locate(message string) string {
	key := message[:strings.IndexAny(message+" ", " :")]
	return r.loader.where(key) + message[len(key):]
}
