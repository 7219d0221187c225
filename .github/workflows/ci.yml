name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # Set this repository variable to PyTorch's CPU index, to save gigabytes on each run.
  TORCH_INDEX: ${{ vars.TORCH_INDEX }}
  # A container's home is mounted from the runner. pip would not cache in a folder that
  # another user owns, so these are in the container's own file system.
  OPSMITH_CACHE: /var/cache/ci/opsmith
  PIP_CACHE_DIR: /var/cache/ci/pip
  HF_HOME: /var/cache/ci/huggingface

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    # Debian, whose packages .ci/run installs.
    container: python:3.11-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Cache downloads
        uses: actions/cache@v4
        with:
          path: |
            ${{ env.PIP_CACHE_DIR }}
            ${{ env.HF_HOME }}/hub
          key: downloads-${{ hashFiles('requirements.txt', 'constraints.txt', 'pyproject.toml') }}
      # A cache is never overwritten, so each commit saves its own and starts from the newest.
      - name: Cache compiled files
        uses: actions/cache@v4
        with:
          path: ${{ env.OPSMITH_CACHE }}/ccache
          key: ccache-${{ hashFiles('constraints.txt') }}-${{ github.sha }}
          restore-keys: ccache-${{ hashFiles('constraints.txt') }}-
      - name: make test
        run: .ci/run
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit
          path: _build/*.xml
      - uses: actions/upload-pages-artifact@v3
        with:
          path: _build/html

  publish:
    if: github.ref == 'refs/heads/main' && github.event_name != 'pull_request'
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4

  notebooks:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Cache downloads
        uses: actions/cache/restore@v4
        with:
          path: |
            ${{ env.PIP_CACHE_DIR }}
            ${{ env.HF_HOME }}/hub
          key: downloads-${{ hashFiles('requirements.txt', 'constraints.txt', 'pyproject.toml') }}
      - name: Cache compiled files
        uses: actions/cache/restore@v4
        with:
          path: ${{ env.OPSMITH_CACHE }}/ccache
          key: ccache-${{ hashFiles('constraints.txt') }}-${{ github.sha }}
          restore-keys: ccache-${{ hashFiles('constraints.txt') }}-
      - name: make notebooks
        run: .ci/run notebooks

  newest-upstream:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: make upstream
        run: .ci/run upstream
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit-newest-upstream
          path: _build/upstream/*.xml
