name: test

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

env:
  UV_TORCH_BACKEND: cpu

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "3.11"
          activate-environment: true
      - run: uv pip install --editable ".[dev]"
      - run: npm ci --ignore-scripts --no-audit --no-fund
      - run: ruff check .
      - run: ruff format --check .
      - run: node_modules/.bin/eslint src/directcopy/page/static
      - run: mypy
      - run: lint-imports

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.13"]
        include:
          - os: ubuntu-latest
            python: "3.11"
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
          activate-environment: true
      - run: uv pip install --editable ".[dev]"
      - name: The demo
        run: python examples/images_to_classes.py
      - name: The tests
        if: ${{ !cancelled() }}
        run: pytest --numprocesses auto --maxprocesses 4 --dist loadfile
        env:
          OMP_NUM_THREADS: "1"
