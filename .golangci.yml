version: "2"

run:
  timeout: 10m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - makezero
    - misspell
    - nilerr
    - nolintlint
    - unconvert
  settings:
    # The layers of docs/architecture.md. Tests may reach across them.
    depguard:
      rules:
        pure:
          list-mode: strict
          files:
            - "**/nimbus/internal/topology/*.go"
            - "**/nimbus/internal/lifecycle/*.go"
            - "**/nimbus/internal/schedule/*.go"
            - "**/nimbus/internal/schedule/pack/*.go"
            - "**/nimbus/internal/report/*.go"
            - "!$test"
          allow:
            - $gostd
            - github.com/nimbo-project/nimbo/conf
            - github.com/nimbo-project/nimbo/internal/limits
            - github.com/nimbo-project/nimbo/internal/options
            - github.com/nimbo-project/nimbo/internal/wire
            - github.com/nimbo-project/nimbo/nimbus/internal/schedule/pack
            - github.com/nimbo-project/nimbo/nimbus/internal/topology
        zookeeper-only:
          files: ["**/nimbus/internal/state/*.go", "**/nimbus/internal/election/*.go", "!$test"]
          deny:
            - { pkg: github.com/nimbo-project/nimbo/blobstore, desc: "blobs are for package stored" }
            - { pkg: github.com/nimbo-project/nimbo/nimbus/internal/stored, desc: "stored builds on state" }
        below-the-leader:
          files:
            - "**/nimbus/internal/**/*.go"
            - "!**/nimbus/internal/api/*.go"
            - "!$test"
          deny:
            - { pkg: github.com/nimbo-project/nimbo/nimbus/internal/leader, desc: "only the handlers and the wiring call the leader" }
            - { pkg: github.com/nimbo-project/nimbo/nimbus/internal/api, desc: "only the wiring uses the handlers" }
        handlers:
          files: ["**/nimbus/internal/api/*.go", "!$test"]
          deny:
            - { pkg: github.com/nimbo-project/nimbo/internal/coord, desc: "handlers only translate" }
        store:
          files: ["**/blobstore/**/*.go", "**/sync/*.go", "**/upload/*.go", "!$test"]
          deny:
            - { pkg: github.com/nimbo-project/nimbo/nimbus, desc: "the store knows nothing of topologies" }
            - { pkg: github.com/nimbo-project/nimbo/internal/wire, desc: "the store knows nothing of Thrift" }
        plumbing:
          files:
            - "${base-path}/internal/**/*.go"
            - "!**/internal/blobmeta/*.go"
            - "!**/internal/handover/*.go"
            - "!**/internal/test/**"
            - "!$test"
          deny:
            - { pkg: github.com/nimbo-project/nimbo/blobstore, desc: "internal knows nothing of blobs" }
            - { pkg: github.com/nimbo-project/nimbo/sync, desc: "internal knows nothing of blobs" }
            - { pkg: github.com/nimbo-project/nimbo/upload, desc: "internal knows nothing of blobs" }
            - { pkg: github.com/nimbo-project/nimbo/nimbus, desc: "internal knows nothing of topologies" }
        clients:
          files: ["$all", "!**/blobstore/internal/bucket/*.go", "!**/internal/coord/*.go", "!**/internal/test/**", "!$test"]
          deny:
            - { pkg: github.com/minio/minio-go, desc: "S3 is for package bucket" }
            - { pkg: github.com/aws, desc: "credentials are for package bucket" }
            - { pkg: github.com/go-zookeeper/zk, desc: "ZooKeeper's client is for package coord" }
            - { pkg: github.com/nimbo-project/nimbo/internal/test, desc: "it is for tests" }
  exclusions:
    generated: lax
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
