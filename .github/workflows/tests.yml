# The README's tests, on the real systems. .ci/run has the longer ones, which need Debian and root.
name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - name: Keep line endings, since tests compare stored samples
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        env:
          PROGRAMS: ${{ runner.os == 'Windows' && '.venv/Scripts' || '.venv/bin' }}
        run: |
          python -m venv .venv
          "$PROGRAMS/python" -m pip install -q -c requirements.lock -e '.[test,lint]'
          echo "PROGRAMS=$PROGRAMS" >> "$GITHUB_ENV"
      - name: Test
        run: '"$PROGRAMS/pytest" -n 3 -rfEs'
      - name: Test what macOS does otherwise
        if: ${{ !cancelled() && runner.os == 'macOS' }}
        run: '"$PROGRAMS/pytest" -n 3 -rfEs tests/portable tests/platform'
      - name: Check the style and the types
        if: ${{ !cancelled() }}
        run: |
          "$PROGRAMS/ruff" check .
          "$PROGRAMS/ruff" format --check .
          "$PROGRAMS/mypy"
