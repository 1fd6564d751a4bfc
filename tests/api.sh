#!/usr/bin/env bash
# Checks that programs written for the last release still compile. It needs `cargo install cargo-semver-checks`.
set -euo pipefail
cd "$(dirname "$0")/.."

release=ca7a861
# The release had the module `on_device` in every build. CHANGELOG.md has the step that brings it back.
cargo semver-checks --package datafusion-gpu-sort --baseline-rev "$release" --release-type minor \
  --only-explicit-features --features proto,ballista --current-features cudarc
