# An example for `nimbo nimbus --config conf/storm.yaml`. A cluster's own
# storm.yaml needs only nimbo.store.url added. See docs/configuration.md.

storm.zookeeper.servers: ["127.0.0.1"]

# Every Nimbus, by the name that workers and clients reach it under, and this
# one's own name (by default the machine's).
nimbus.seeds: ["127.0.0.1"]
storm.local.hostname: "127.0.0.1"

# Local copies of blobs: a cache that can be thrown away.
storm.local.dir: "storm-local"

# Where blobs live. Credentials come from AWS_ACCESS_KEY_ID and
# AWS_SECRET_ACCESS_KEY or another AWS source, never from this file.
nimbo.store.url: "s3://storm/cluster-1"

# Leave this out for AWS.
nimbo.s3.endpoint: "http://127.0.0.1:9000"

# Leave this out to listen on every interface.
nimbo.bind.address: "127.0.0.1"
