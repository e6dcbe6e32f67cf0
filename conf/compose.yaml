# A Storm cluster to try out: two Nimbos, a supervisor and the UI, on ZooKeeper and MinIO.
# Nimbo has no volume. From the root of a clone, with Compose 2.23.1 or later:
#
#   docker compose -f conf/compose.yaml up --build -d
#   docker compose -f conf/compose.yaml exec nimbo-1 nimbo status
#
# Storm's UI is at http://127.0.0.1:8080, and Nimbo's dashboard at http://127.0.0.1:6680.
# A Nimbus advertises its service's name, so clients have to run on this network too.

name: nimbo

configs:
  storm:
    content: |
      storm.zookeeper.servers: [zookeeper]
      nimbus.seeds: [nimbo-1, nimbo-2]
      storm.local.dir: /data
      storm.log.dir: /logs
      nimbo.store.url: s3://storm/cluster-1
      nimbo.s3.endpoint: http://minio:9000
      nimbo.http.address: 0.0.0.0:6680

x-nimbo: &nimbo
  build: {context: .., dockerfile: conf/Dockerfile}
  configs: [{source: storm, target: /etc/storm/storm.yaml}]
  environment:
    AWS_ACCESS_KEY_ID: &user example-user
    AWS_SECRET_ACCESS_KEY: &password example-password
  depends_on:
    zookeeper: {condition: service_started}
    bucket: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:6680/readyz"]
    interval: 5s
    start_period: 60s
  stop_grace_period: 30s
  restart: unless-stopped

x-storm: &storm
  image: storm:2.8.3
  configs: [{source: storm, target: /conf/storm.yaml}]
  depends_on:
    nimbo-1: {condition: service_healthy}
  restart: unless-stopped

services:
  nimbo-1:
    <<: *nimbo
    command: [nimbus, -c, storm.local.hostname=nimbo-1]
    ports: ["127.0.0.1:6680:6680"]

  nimbo-2:
    <<: *nimbo
    command: [nimbus, -c, storm.local.hostname=nimbo-2]

  supervisor:
    <<: *storm
    hostname: supervisor
    command: [storm, supervisor]

  ui:
    <<: *storm
    command: [storm, ui]
    ports: ["127.0.0.1:8080:8080"]

  zookeeper:
    image: zookeeper:3.9
    volumes: ["zookeeper-data:/data", "zookeeper-log:/datalog"]
    restart: unless-stopped

  minio:
    image: &minio quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: *user
      MINIO_ROOT_PASSWORD: *password
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

  # Nimbo does not create its bucket.
  bucket:
    image: *minio
    entrypoint: [mc, mb, --ignore-existing, store/storm]
    environment:
      MC_HOST_store: http://example-user:example-password@minio:9000
    depends_on:
      minio: {condition: service_healthy}

volumes:
  zookeeper-data:
  zookeeper-log:
  minio:
