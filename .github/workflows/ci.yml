name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Allow the network namespace that the worker tests run in
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo apt-get update -qq && sudo apt-get install -qq gettext espeak-ng
      - run: bash .ci/run

  serving:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Take the server out of the stock image
        run: |
          sudo docker cp "$(docker create tensorflow/serving:2.20.0)":/usr/bin/tensorflow_model_server /usr/local/bin/
          tensorflow_model_server --version
      - run: make .venv/.test
      - run: .venv/bin/pytest tests/export/test_saved_model.py
