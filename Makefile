VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PKGS      ?= ./...
TESTFLAGS ?=
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: build dist test test-long soak bench tools lint api generate cluster clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/nimbo ./cmd/nimbo

# Release archives and their checksums, in dist. For example: make dist PLATFORMS=linux/arm64
dist:
	@scripts/dist.sh '$(VERSION)' $(PLATFORMS)

# For example: make test TESTFLAGS='-race -run Upload' PKGS=./upload
test: tools
	@scripts/test.sh -timeout 20m $(TESTFLAGS) $(PKGS)

# Also the slowest tests of whole clusters, which CI has no time for.
test-long: tools
	@NIMBO_TEST_LONG=1 scripts/test.sh -timeout 60m $(TESTFLAGS) $(PKGS)

# The fault test at full length. SEED=n repeats a run's faults. A failure leaves its logs in bin/_artifacts.
soak: tools
	@mkdir -p bin
	CI=true go test -count=1 -v -timeout 60m -artifacts -outputdir $(CURDIR)/bin ./internal/test/e2e/faults \
		-seed $(or $(SEED),$(shell date +%s)) -duration 30m -rate 130 -min-faults 200 -min-operations 100000 $(TESTFLAGS)

# Storm's Nimbus and Nimbo side by side. NIMBO=path measures a prebuilt binary, and STORM_HOME another Storm.
# For example: make bench TESTFLAGS='-servers nimbo -rows download,cold -reps 3'
bench: tools $(if $(NIMBO),,build)
	CI=true go test -count=1 -v -timeout 60m -run SideBySide ./internal/test/bench \
		-measure -nimbo '$(abspath $(or $(NIMBO),bin/nimbo))' $(TESTFLAGS)

tools:
	@scripts/tools.sh

# Each checkout has its own cache. A shared one replays findings under another checkout's paths, and once that
# checkout is gone the linter cannot tell that they are in generated code.
lint:
	@scripts/tools.sh linter
	GOLANGCI_LINT_CACHE='$(CURDIR)/bin/.lint-cache' .tools/linter/bin/golangci-lint run $(PKGS)

# Fails on an incompatible change to the released Go API. To move the snapshot: scripts/api.sh snapshot COMMIT
api:
	@scripts/api.sh

generate:
	@scripts/tools.sh thrift
	.tools/thrift/bin/thrift -out internal \
		--gen go:skip_remote,package_prefix=github.com/nimbo-project/nimbo/internal/wire/ \
		internal/wire/nimbus.thrift
	gofmt -w internal/wire

# ZooKeeper, an S3 server and Nimbo in the foreground, with their data in .cluster.
cluster: build tools
	@go build -o bin/cluster ./internal/test/testbed/cluster
	@bin/cluster -dir .cluster -nimbo bin/nimbo

# Keeps .tools, which is slow to fetch again.
clean:
	rm -rf bin dist .cluster
