name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # Pinned, since each release of clippy adds lints.
  RUSTUP_TOOLCHAIN: "1.100.1"

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      matrix:
        include:
          - { os: ubuntu-latest, target: test }
          - { os: ubuntu-latest, target: test-oldest }
          - { os: ubuntu-latest, target: test-latest }
          - { os: ubuntu-24.04-arm, target: test }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update
      - run: make ${{ matrix.target }}

  wheels:
    strategy:
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      # The steps of `make wheel`, whose paths do not suit Windows.
      - run: python -m pip install "pip>=25.3"
      - run: python -m pip install --constraint constraints.txt --group wheel
      - run: python scripts/build_wheel.py
      - run: python -m pip install dist/*.whl
      - run: python -m evenhand.demo
        working-directory: ${{ runner.temp }}
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: pipx run maturin sdist --out dist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist
