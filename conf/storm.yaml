# An example for `nimbo nimbus --config conf/storm.yaml`, with ZooKeeper and
# MinIO on the same machine. A cluster's own storm.yaml needs only
# nimbo.store.url added, and Storm's daemons can share the file with Nimbo.
#
# `nimbo nimbus --check` tries a file without serving. docs/configuration.md
# has every setting. Those commented out here show the default, or an example.

### The cluster

storm.zookeeper.servers: ["127.0.0.1"]
# storm.zookeeper.port: 2181
# storm.zookeeper.root: "/storm"

# Every Nimbus, by the name under which supervisors, workers and clients reach it.
nimbus.seeds: ["127.0.0.1"]
# nimbus.thrift.port: 6627

# The name that this Nimbus advertises, which should be one of the seeds. Leave
# it out to use the machine's own name, and so one file on every machine.
storm.local.hostname: "127.0.0.1"

# Leave this out to listen on every interface.
nimbo.bind.address: "127.0.0.1"

### The store

# Where blobs live. The bucket must exist, and each cluster needs a prefix of
# its own. Credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or
# another AWS source, never from this file.
nimbo.store.url: "s3://storm/cluster-1"

# Leave this out for AWS.
nimbo.s3.endpoint: "http://127.0.0.1:9000"

# By default from the environment, or else from the bucket.
# nimbo.s3.region: "us-east-1"

# Ask for sse-s3 or sse-kms on every write. By default the bucket decides.
# nimbo.s3.encryption: "sse-kms"
# nimbo.s3.kms.key.id: "alias/storm"

# How long a replaced or deleted blob can be restored.
# nimbo.store.retention.secs: 86400

# How many ended versions of a topology are kept for `nimbo rollback`, and for how long once it is killed.
# nimbo.releases.keep: 5
# nimbo.releases.retention.secs: 604800

### Local copies

# A cache that can be thrown away. Uploads under way need room beside the cap.
storm.local.dir: "storm-local"
# nimbo.mirror.max.size.mb: 10240

# How many Nimbuses keep each blob on disk. Durability comes from the bucket.
# storm.blobstore.replication.factor: 3

### Monitoring

# /healthz, /readyz, /metrics and the dashboard, with no login. "" turns it off.
# nimbo.http.address: "127.0.0.1:6680"

# The dashboard is off by default with an authorizer or blob ACLs, and on without.
# nimbo.dashboard.enabled: true

# text or json; and debug, info, warn or error.
# nimbo.log.format: "text"
# nimbo.log.level: "info"

# One line of JSON for each call. Off by default; "-" is standard error.
# nimbo.access.log: "/var/log/nimbo/access.log"
