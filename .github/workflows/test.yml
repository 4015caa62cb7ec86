name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04 # which has Chrome, Java and PostgreSQL
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install LaTeX, a CPU build of torch, and the caption scorers
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq texlive-latex-base texlive-latex-recommended poppler-utils
          make .venv/.installed-captions
          .venv/bin/uv pip install --quiet --torch-backend cpu torch
      - run: make lint
      # The tests on other people's files skip here, since those files are not in the repository.
      - run: make test-all
      - run: bash .ci/installed
