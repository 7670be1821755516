name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    container: python:3.15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # The container runs as root and the runner's user owns the checkout, so git archive would refuse it.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run
