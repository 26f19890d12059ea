name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    # Some tests need root, and Ubuntu has Chromium only as a snap.
    container:
      image: python:3.11-bookworm
      # The tests of jobs leave orphans, which only an init process reaps.
      options: --init
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The install from a git URL clones this checkout.
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - name: Trust the checkout, which belongs to the runner's user
        run: git config --system --add safe.directory '*'
      - name: Add a new Python for .ci/versions
        run: |
          pip install uv
          UV_PYTHON_BIN_DIR=/usr/local/bin uv python install 3.13
      - run: bash .ci/run
