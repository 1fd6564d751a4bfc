#!/usr/bin/env bash
# Checks, outside the checkout, that the packaged crate and the committed HEAD both serve a new project
# and `cargo install`. It needs no GPU and no CUDA toolkit. CARGO_TARGET_DIR keeps the builds for next time.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target}
unset CUDA_LIBRARY_PATH CUDA_PATH CUDA_HOME

# The builds below verify the package.
(cd "$checkout" && cargo package --locked --no-verify)
crate=$(ls -t "$CARGO_TARGET_DIR"/package/datafusion-gpu-sort-*.crate | head -1)
(($(wc -c <"$crate") < 10000000))
mkdir "$work/package"
tar -xzf "$crate" --strip-components=1 -C "$work/package"
test -f "$work/package/LICENSE" -a -f "$work/package/kernels/prebuilt/kernels.fatbin"

expect_sorted() { [[ "$(tr -cd 0-9)" == *123 ]]; }

# The project's program is the README's.
check_project() {
  cargo new --quiet --vcs none "$work/$1"
  awk '/^```rust/ { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/README.md" >"$work/$1/src/main.rs"
  (
    cd "$work/$1"
    cargo add --quiet datafusion-gpu-sort "${@:2}"
    cargo add --quiet datafusion@55 --no-default-features --features sql
    cargo add --quiet tokio --features macros,rt-multi-thread
    cargo run --quiet | expect_sorted
  )
  echo "ok: $1"
}

check_shell() {
  cargo install --quiet --debug --locked --features cli,ballista --root "$work/$1" "${@:2}"
  "$work/$1/bin/datafusion-gpu-cli" -q --format csv -c 'SELECT * FROM (VALUES (2), (3), (1)) ORDER BY 1' | expect_sorted
  echo "ok: $1"
}

cd "$work"
check_project project-from-package --path "$work/package"
check_project project-from-git --git "file://$checkout"
check_shell shell-from-package --path "$work/package"
check_shell shell-from-git --git "file://$checkout" datafusion-gpu-sort
