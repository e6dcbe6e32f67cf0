package transport

import (
	"slices"

	"github.com/nimbo-project/nimbo/conf"
)

// Problems returns what is wrong with each of a Nimbus's transports, where NimbusEndpoints stops at the first.
func Problems(s *conf.Settings) []error {
	_, endpoints := NimbusEndpoints(s, nil)
	_, supervisors := ToSupervisor(s)
	_, secure := tlsEndpoint(s)
	_, renewer := TicketRenewer(s)
	var ordinary error
	if !s.Private.Bool(tlsOnlyKey) {
		_, ordinary = saslServer(s.Private, nil)
	}
	var problems []error
	for _, err := range []error{endpoints, ordinary, secure, supervisors, renewer} {
		if err != nil && !slices.ContainsFunc(problems, func(seen error) bool { return seen.Error() == err.Error() }) {
			problems = append(problems, err)
		}
	}
	return problems
}
