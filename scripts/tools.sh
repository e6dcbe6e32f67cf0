#!/usr/bin/env bash
# Installs pinned tools into .tools/, without root. A tool that is already there costs nothing.
#
#   scripts/tools.sh              the servers that the tests run against
#   scripts/tools.sh TOOL...      any of: versitygw minio seaweedfs rclone zookeeper storm flux thrift linter apidiff
#
# The versions of ZooKeeper and Storm are in the pom. Flux has Storm's.
set -euo pipefail

VERSITYGW=v1.8.0
MINIO=2025.01.20.14.49.07
SEAWEEDFS=4.18
RCLONE=1.73.3
THRIFT=0.22.0
LINTER=2.12.2
APIDIFF=v0.0.0-20261211212107-2c960c75c82f

cd "$(dirname "$0")/.."
tools=$PWD/.tools
pom=internal/test/testbed/maven/pom.xml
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

# jars PROFILE DIR copies the jars of one of the pom's profiles into .tools/DIR.
jars() { mvn -q -B -f "$pom" -P "$1" dependency:copy-dependencies -DoutputDirectory="$tools/$2"; }

storm_version() { sed -n 's|.*<storm.version>\(.*\)</storm.version>.*|\1|p' "$pom"; }

# lay_out_storm arranges Storm's jars as a release does, so that a supervisor can launch workers from them.
lay_out_storm() {
	jars storm storm/lib
	jars storm-worker storm/lib-worker
	cp -R internal/test/testbed/log4j2 "$tools/storm/"
	mkdir "$tools/storm/conf"
	storm_version >"$tools/storm/RELEASE"
}

install_versitygw() {
	once versitygw "$VERSITYGW" from_go versitygw "github.com/versity/versitygw/cmd/versitygw@$VERSITYGW"
}

# conda_server NAME PROGRAM PACKAGE PIN installs a server from conda-forge. Without conda, a PROGRAM on PATH will do.
conda_server() {
	if [[ $conda ]]; then
		once "$1" "$4" from_conda "$1" "$3=$4"
	elif ! type -P "$2" >/dev/null && [[ ! -f $tools/$1/.pin ]]; then
		say "no $1: none of $2, micromamba, mamba and conda is on PATH"
	fi
}

install_minio() { conda_server minio minio minio-server "$MINIO"; }
install_seaweedfs() { conda_server seaweedfs weed seaweedfs "$SEAWEEDFS"; }
install_rclone() { conda_server rclone rclone rclone "$RCLONE"; }

install_zookeeper() {
	if has_java 1 && type -P mvn >/dev/null; then
		once zookeeper "$(cksum <"$pom")" jars zookeeper zookeeper/lib
	else
		say "no ZooKeeper: it needs Java and Maven"
	fi
}

install_storm() {
	if [[ ${STORM_HOME:-} ]]; then
		say "using the Storm in $STORM_HOME"
	elif has_java 17 && type -P mvn >/dev/null; then
		once storm "$(cat "$pom" internal/test/testbed/log4j2/* | cksum)" lay_out_storm
	else
		say "no Storm: it needs Java 17 or later, and Maven"
	fi
}

# Flux's jar holds all that it needs beyond Storm's own. Maven Central lacks the parent of its pom, which later versions
# of the plug-in insist on reading.
install_flux() {
	local artifact
	artifact=org.apache.storm:flux-core:$(storm_version)
	if has_java 17 && type -P mvn >/dev/null; then
		once flux "$artifact" mvn -q -B -f "$pom" org.apache.maven.plugins:maven-dependency-plugin:2.8:copy \
			-Dartifact="$artifact" -Dmdep.stripVersion -DoutputDirectory="$tools/flux"
	else
		say "no Flux: it needs Java 17 or later, and Maven"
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

install_apidiff() {
	once apidiff "$APIDIFF" from_go apidiff "golang.org/x/exp/cmd/apidiff@$APIDIFF"
}

(($#)) || set -- zookeeper minio versitygw seaweedfs rclone storm flux
for tool; do
	if ! declare -F "install_$tool" >/dev/null; then
		say "unknown tool: $tool"
		exit 2
	fi
	"install_$tool"
done
