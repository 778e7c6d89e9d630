name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    # .ci/run expects root on Debian 12. --init reaps the processes that tests kill.
    container:
      image: debian:12
      options: --init --shm-size 2g
    timeout-minutes: 60
    env:
      YOLO_EDGE_TEST_DATA: /opt/test-data
    steps:
      - name: Install what .ci/run starts from
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends \
            build-essential bzip2 ca-certificates curl git python3-dev python3-venv zstd
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The models and images are other people's, so neither this repository nor any public address
      # of ours holds them. CONTRIBUTING.md lists them. Pull requests from forks get no secrets, and
      # so fail here.
      - name: Fetch the test data
        env:
          TEST_DATA_URL: ${{ secrets.TEST_DATA_URL }}
        run: |
          if [ -z "$TEST_DATA_URL" ]; then
            echo "::error::Set the secret TEST_DATA_URL to a .tar.gz of the test data: see CONTRIBUTING.md."
            exit 1
          fi
          curl --fail --silent --show-error --location --output /tmp/data.tar.gz "$TEST_DATA_URL"
          mkdir "$YOLO_EDGE_TEST_DATA"
          tar -xzf /tmp/data.tar.gz -C "$YOLO_EDGE_TEST_DATA"
      - run: .ci/run
