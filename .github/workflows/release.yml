# Pushing the tag of a version, such as v0.1.0, publishes its binaries. CONTRIBUTING.md has the steps.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - name: Hold the tag against Cargo.toml and the changelog
        run: .ci/release notes "$GITHUB_REF_NAME"
      - name: Install the oldest Rust that orch supports
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install --profile minimal "$rust"
          rustup default "$rust"
      - run: cargo build --locked --profile dist
      - name: Test the very binary that ships
        run: ORCH_TEST_BINARY=$PWD/target/dist/orch cargo test --locked
      - run: .ci/release pack target/dist/orch dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v4
        with: { path: dist, merge-multiple: true }
      - name: Publish the archives and their checksums
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          .ci/release notes "$GITHUB_REF_NAME" >notes.md
          (cd dist && sha256sum -- *.tar.gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "orch ${GITHUB_REF_NAME#v}" \
            --notes-file notes.md dist/*
