#!/bin/sh
# Runs `go build` or `go vet` here. Both get the same flags, so that they share their compiled packages.
# The tests need no fast Collector, and without optimization it compiles sooner.
set -eu
cd "$(dirname "$0")"
command=$1
shift
CGO_ENABLED=0 GOGC=400 exec go "$command" -trimpath -buildvcs=false -tags grpcnotrace -gcflags='all=-N -l -dwarf=false' "$@" .
