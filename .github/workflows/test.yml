name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # torch's CPU build, which is several GB smaller.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  pinned:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the benchmarks' tables refer to earlier commits
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: scripts/test --all

  # As a user installs it: the newest release of everything that pyproject.toml allows.
  unpinned:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --editable ".[test]"
      - run: python -m pytest --numprocesses 2 --dist loadfile
