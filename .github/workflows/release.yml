name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # A binary can need a glibc as new as the one that it was linked to, and the runner's own is too new.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag is the version in Cargo.toml
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends dpkg-dev jq
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "ifmatch").version')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml says $version"
            exit 1
          fi
      - name: Build the packages
        run: |
          # The checkout belongs to the runner's user, and the container runs as root.
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          deploy/package
      - name: Check that they need no newer glibc than the manual says
        run: |
          needed=$(dpkg-deb --field target/package/*.deb Depends | grep -oP 'libc6 \(>= \K[^)]+')
          echo "They need glibc $needed"
          dpkg --compare-versions "$needed" le 2.34
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: target/package
          if-no-files-found: error

  # A job of its own has no compiler, and the tools that the test downloads cannot alter what is published.
  install:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container:
      image: mambaorg/micromamba:2-debian12
      options: --user root
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.runner }}
          path: packages
      - run: tests/install/run packages

  publish:
    needs: install
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: ubuntu-*
          path: built
      - name: Join the checksums
        run: |
          mkdir release
          mv built/*/ifmatch* release
          sort -k 2 built/*/SHA256SUMS >release/SHA256SUMS
          cd release
          sha256sum --check --strict SHA256SUMS
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          flags=(--verify-tag --title "ifmatch ${GITHUB_REF_NAME#v}")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" release/* "${flags[@]}" --notes \
            "[What has changed]($GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md)"
