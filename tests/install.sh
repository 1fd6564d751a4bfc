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
test -f "$work/package/LICENSE" -a -f "$work/package/kernels/prebuilt/kernels.fatbin" -a -f "$work/package/kernels/prebuilt/ptx.fatbin"

expect_sorted() { [[ "$(tr -cd 0-9)" == *123 ]]; }

# Prints the README's nth block of code in a language.
readme_block() {
  awk -v fence="\`\`\`$1" -v wanted="$2" \
    '$0 == fence { inside = ++seen == wanted; next } inside && /^```/ { exit } inside' "$checkout/README.md"
}

# The project is the README's, with the crate from the source that the second argument names.
check_project() {
  cargo new --quiet --vcs none "$work/$1"
  (
    cd "$work/$1"
    readme_block rust 1 >src/main.rs
    readme_block toml 1 | tail -n +2 | SOURCE=$2 awk '/^datafusion-gpu-sort/ { $0 = $1 " = { " ENVIRON["SOURCE"] " }" } 1' >>Cargo.toml
    cargo run --quiet | expect_sorted
    # No build script may ask nvcc for its version, since it could fail on one that it does not know.
    [[ $(cargo tree --quiet) != *cudarc* ]]
  )
  echo "ok: $1"
}

check_shell() {
  cargo install --quiet --debug --locked --features cli,ballista --root "$work/$1" "${@:2}"
  "$work/$1/bin/datafusion-gpu-cli" -q --format csv -c 'SELECT * FROM (VALUES (2), (3), (1)) ORDER BY 1' | expect_sorted
  (cd "$work/$1" && PATH=$PWD/bin:$PATH sh -c "$(readme_block sh 1)" && compgen -G 'by_day/*.parquet')
  echo "ok: $1"
}

cd "$work"
check_project project-from-package "path = '$work/package'"
check_project project-from-git "git = 'file://$checkout'"
check_shell shell-from-package --path "$work/package"
check_shell shell-from-git --git "file://$checkout" datafusion-gpu-sort
