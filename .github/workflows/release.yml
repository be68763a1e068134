name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  # Only Apple's SDK can link the plugin for macOS.
  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target x86_64-apple-darwin,aarch64-apple-darwin
      - run: cargo build --locked --release --package gpuledger-bill --target x86_64-apple-darwin --target aarch64-apple-darwin
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/*/release/kubectl-gpuledger

  dist:
    needs: macos
    runs-on: ubuntu-latest
    # The image's libraries come from Debian's packages, and buildah needs the privilege.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          name: macos
          path: prebuilt
      - run: rustup target add aarch64-unknown-linux-gnu x86_64-pc-windows-gnu aarch64-pc-windows-gnullvm
      - run: .ci/install dist
      - run: cargo xtask dist --repository "$GITHUB_REPOSITORY" --prebuilt prebuilt
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(cat target/dist/VERSION)"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  publish:
    needs: dist
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - name: Publish the image and the chart
        run: |
          name=ghcr.io/${GITHUB_REPOSITORY,,}
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy --all oci-archive:image.tar "docker://$name:$(cat VERSION)"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push gpuledger-*.tgz "oci://$name/charts"
      - name: Publish the files
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --notes "See CHANGELOG.md." ./*
