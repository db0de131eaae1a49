# Fails if a pull request makes one of this crate's own jobs slower than it is in the base.
name: runoff
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      # glommio needs this flag to compile with recent C headers.
      LDFLAGS: -D_LINUX_OPENAT2_H
    defaults:
      run:
        shell: bash
        working-directory: DIRECTORY
    steps:
      # A pull request is checked out as a merge, whose first parent is the base.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
      # Both builds use this compiler, unless the repository has a rust-toolchain.toml.
      - name: Install Rust
        run: |
          rustup toolchain install stable --profile minimal --no-self-update
          rustup default stable
      - name: Build the base
        run: |
          git checkout --force "$GITHUB_SHA^"
          cargo build --release --package PACKAGE --bin BINARY
          cp "${CARGO_TARGET_DIR:-target}"/release/BINARY "$RUNNER_TEMP/base"
      - name: Build the change
        run: |
          git checkout --force "$GITHUB_SHA"
          cargo build --release --package PACKAGE --bin BINARY
          cp "${CARGO_TARGET_DIR:-target}"/release/BINARY "$RUNNER_TEMP/change"
      # The exit code is 1 if a job is worse, and 3 if the gate is undecided. A job missing from the base is listed as new.
      - name: Compare the builds
        id: compare
        run: |
          "$RUNNER_TEMP/change" run --runtime RUNTIME --against "$RUNNER_TEMP/base" --label base --fail-on worse --out "$RUNNER_TEMP/run"
      - name: Write the summary
        if: always() && steps.compare.outcome != 'skipped'
        run: |
          "$RUNNER_TEMP/change" report "$RUNNER_TEMP/run" --export markdown >> "$GITHUB_STEP_SUMMARY"
