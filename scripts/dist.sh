#!/usr/bin/env bash
# Builds dist/nimbo-VERSION-OS-ARCH.tar.gz for each OS/ARCH, and dist/SHA256SUMS.
# The same commit and version give the same archives, wherever and whenever they are built.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$1
shift

# The compiler is go.mod's, and no setting of the caller's changes what it makes.
GOTOOLCHAIN=$(awk '$1 == "toolchain" { print $2 }' go.mod)
export GOTOOLCHAIN CGO_ENABLED=0 GOFLAGS=-mod=readonly GOAMD64=v1 GOARM64=v8.0 GOWORK=off

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir dist

for platform in "$@"; do
	name=nimbo-$version-${platform/\//-}
	GOOS=${platform%/*} GOARCH=${platform#*/} go build -trimpath -buildvcs=false \
		-ldflags "-s -w -X main.version=$version" -o "$work/nimbo" ./cmd/nimbo
	# Unlike tar, git fixes the order, owners, modes and times on every system. It takes the other files from HEAD.
	git -c tar.umask=022 -c core.autocrlf=false archive --format=tar --prefix="$name/" --add-file="$work/nimbo" \
		HEAD LICENSE README.md docs conf examples ':!*.go' | gzip -9n >"dist/$name.tar.gz"
done

cd dist
if type -P sha256sum >/dev/null; then sha256sum ./*.tar.gz; else shasum -a 256 ./*.tar.gz; fi | sed 's| \./| |' | tee SHA256SUMS
