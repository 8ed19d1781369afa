name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: scripts/test
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  desktop:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - run: python -m pip install ".[dev]" PyQt6
      - run: python -m pytest
