#!/usr/bin/env bash
# Runs go test with the given arguments, then names what the test bed skipped for want of a tool.
set -uo pipefail

NIMBO_TEST_SKIPS=$(mktemp)
export NIMBO_TEST_SKIPS
trap 'rm -f "$NIMBO_TEST_SKIPS"' EXIT

# Go's test cache does not know about the servers, and a cached result would hide its skips.
go test -count=1 "$@"
status=$?

if [[ -s $NIMBO_TEST_SKIPS ]]; then
	echo
	sort -u "$NIMBO_TEST_SKIPS" | awk -F '\t' '
		$1 != reason { reason = $1; print "Skipped for want of " reason ":" }
		{ print "    " $2 " " $3 }'
fi
exit $status
