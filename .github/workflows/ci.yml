name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: "0"

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - runner: ubuntu-24.04
            suites: ""
          # The RDMA suite's guest is x86-64.
          - runner: ubuntu-24.04-arm
            suites: lint rust processes gpu-simulated c python java spark go interop ucp manual
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # The tests make namespaces and mount file systems, and leave orphans for init.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - run: tests/run ${{ matrix.suites }}

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: |
          git config --global --add safe.directory "$PWD"
          apt-get update
          apt-get install -y python3-venv default-jdk-headless maven rpm binutils-aarch64-linux-gnu
          rustup target add aarch64-unknown-linux-gnu
      - if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(packaging/version)"
      - run: packaging/build --all
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  install:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: git config --global --add safe.directory "$PWD"
      - run: tests/run packaging
        env:
          PLAIT_TEST_DIST: built
