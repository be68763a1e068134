#!/usr/bin/env bash
# Prints the chart as a plain manifest. Arguments go to `helm template`, such as --set host.gke=true.
set -euo pipefail

cat <<'YAML'
# Rendered from the chart: deploy/render.sh >deploy/kubernetes.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: gpuledger
  labels:
    pod-security.kubernetes.io/enforce: privileged
YAML
helm template gpuledger "${CHART:-$(dirname "$0")/chart}" --namespace gpuledger --kube-version 1.34.0 "$@" |
    grep -v -e '^$' -e '^# Source: '
