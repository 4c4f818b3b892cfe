name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.steps }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        steps: [lint docs package, readme extras, newest, oldest, examples, thorough]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The package step installs from this clone's git URL.
          persist-credentials: false
      - uses: actions/setup-python@v6
        id: newest
        with:
          python-version: "3.15"
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: .ci/run ${{ matrix.steps }}
        env:
          NEWEST_PYTHON: ${{ steps.newest.outputs.python-path }}
