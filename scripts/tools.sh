#!/usr/bin/env bash
# Installs pinned tools into .tools/, without root. A tool that is already there costs nothing.
#
#   scripts/tools.sh              the servers that the tests run against
#   scripts/tools.sh TOOL...      any of: versitygw minio zookeeper storm thrift linter
#
# The versions of ZooKeeper and Storm are in the pom.
set -euo pipefail

VERSITYGW=v1.8.0
MINIO=2025.01.20.14.49.07
THRIFT=0.22.0
LINTER=2.12.2
MAVEN=3.9.9
MAVEN_SHA256=7a9cdf674fc1703d6382f5f330b3d110ea1b512b51f1652846d9e4e8a588d766

cd "$(dirname "$0")/.."
tools=$PWD/.tools
pom=internal/testbed/maven/pom.xml
conda=$(type -P micromamba mamba conda | head -1 || true)

say() { echo "tools: $*" >&2; }

# once NAME PIN COMMAND... runs COMMAND to fill .tools/NAME, unless that has succeeded before with the same PIN.
once() {
	local dir=$tools/$1 pin=$2
	[[ -f $dir/.pin && $(<"$dir/.pin") == "$pin" ]] && return
	say "installing $1"
	rm -rf "$dir"
	mkdir -p "$tools"
	"${@:3}"
	echo "$pin" >"$dir/.pin"
}

from_conda() { "$conda" create -q -y -p "$tools/$1" --override-channels -c conda-forge "$2" >/dev/null; }
from_go() { GOBIN=$tools/$1/bin go install "$2"; }

# has_java VERSION reports whether there is a Java of at least that version. Java 8 calls itself 1.8.
has_java() {
	local version
	version=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p') || true
	((${version:-0} >= $1))
}

fetch_maven() {
	local archive=$tools/maven/maven.tar.gz
	mkdir -p "$tools/maven"
	curl -fsSL --retry 3 -o "$archive" \
		"https://repo.maven.apache.org/maven2/org/apache/maven/apache-maven/$MAVEN/apache-maven-$MAVEN-bin.tar.gz"
	if [[ $(sha256 <"$archive") != "$MAVEN_SHA256"* ]]; then
		say "$archive has the wrong SHA-256"
		exit 1
	fi
	tar -xzf "$archive" -C "$tools/maven" --strip-components 1
	rm "$archive"
}

sha256() { if type -P sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi; }

# jars PROFILE DIR copies the jars of one of the pom's profiles into .tools/DIR.
jars() {
	local mvn
	if ! mvn=$(type -P mvn); then
		once maven "$MAVEN" fetch_maven
		mvn=$tools/maven/bin/mvn
	fi
	"$mvn" -q -B -f "$pom" -P "$1" dependency:copy-dependencies -DoutputDirectory="$tools/$2"
}

# lay_out_storm arranges Storm's jars as a release does, so that a supervisor can launch workers from them.
lay_out_storm() {
	jars storm storm/lib
	jars storm-worker storm/lib-worker
	cp -R internal/testbed/log4j2 "$tools/storm/"
	mkdir "$tools/storm/conf"
	sed -n 's|.*<storm.version>\(.*\)</storm.version>.*|\1|p' "$pom" >"$tools/storm/RELEASE"
}

install_versitygw() {
	once versitygw "$VERSITYGW" from_go versitygw "github.com/versity/versitygw/cmd/versitygw@$VERSITYGW"
}

install_minio() {
	if [[ $conda ]]; then
		once minio "$MINIO" from_conda minio "minio-server=$MINIO"
	elif ! type -P minio >/dev/null && [[ ! -f $tools/minio/.pin ]]; then
		say "no MinIO: none of minio, micromamba, mamba and conda is on PATH"
	fi
}

install_zookeeper() {
	if has_java 1; then
		once zookeeper "$(cksum <"$pom")" jars zookeeper zookeeper/lib
	else
		say "no ZooKeeper: it needs Java"
	fi
}

install_storm() {
	if [[ ${STORM_HOME:-} ]]; then
		say "using the Storm in $STORM_HOME"
	elif has_java 17; then
		once storm "$(cat "$pom" internal/testbed/log4j2/* | cksum)" lay_out_storm
	else
		say "no Storm: it needs Java 17 or later"
	fi
}

install_thrift() {
	if [[ ! $conda ]]; then
		say "the Thrift compiler comes from conda-forge: put micromamba, mamba or conda on PATH"
		exit 1
	fi
	once thrift "$THRIFT" from_conda thrift "thrift-compiler=$THRIFT"
}

install_linter() {
	if [[ $conda ]]; then
		once linter "$LINTER" from_conda linter "golangci-lint=$LINTER"
	else
		once linter "$LINTER" from_go linter "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$LINTER"
	fi
}

(($#)) || set -- zookeeper minio versitygw storm
for tool; do
	if ! declare -F "install_$tool" >/dev/null; then
		say "unknown tool: $tool"
		exit 2
	fi
	"install_$tool"
done
