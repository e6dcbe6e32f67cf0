# From the root of a clone:
#   docker build -f conf/Dockerfile --build-arg VERSION=$(git describe --tags --always) -t nimbo .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /nimbo ./cmd/nimbo

# Alpine brings the public authorities, the id command that Storm's default group
# mapping runs, and wget for health checks.
FROM alpine:3
RUN adduser -D -H -u 10001 nimbo && mkdir /etc/storm /data && chown nimbo /data
COPY --from=build /nimbo /usr/local/bin/nimbo
USER 10001
# Mount storm.yaml here.
ENV STORM_CONF_DIR=/etc/storm
# Local copies go here. They are a cache, so there is no VOLUME.
WORKDIR /data
EXPOSE 6627 6680
ENTRYPOINT ["nimbo"]
CMD ["nimbus"]
