apiVersion: v2
name: gpuledger
description: A node agent that says who used which NVIDIA GPU, how much, and whether they asked for it
type: application
# `cargo xtask dist` puts the release in the place of these two.
version: 0.0.0-dev
appVersion: dev
kubeVersion: ">=1.28.0-0"
keywords: [gpu, nvidia, accounting, opentelemetry, prometheus]
