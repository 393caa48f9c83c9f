name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # On Linux it builds in a container with glibc 2.28, which is as old as that of most clusters.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --release --out wheels
      - name: Install the wheel, and train with it
        run: |
          pip install wheels/*.whl
          cd "$RUNNER_TEMP"
          exp new tables
          python -c "import exp_lang; print(exp_lang.run('tables.exp'))"
      - name: Pack the wheel's binary as an archive
        run: |
          python -m zipfile --extract wheels/*.whl unpacked
          mkdir exp archives
          cp unpacked/*.data/scripts/exp* README.md LICENSE-* docs/exp.1 exp
          chmod +x exp/exp*
          tar --create --gzip --file "archives/exp-${{ matrix.target }}.tar.gz" exp
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            wheels
            archives

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft wheels/* archives/*
        env:
          GH_TOKEN: ${{ github.token }}
