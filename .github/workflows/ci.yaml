name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ebbtide
          key: ci-${{ hashFiles('Cargo.lock', 'tests/scripts/setup') }}
      # The runner has conda, Python and Go, from which tests/scripts/setup installs the rest.
      - run: sudo apt-get update
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo check --locked --package ebbtide
