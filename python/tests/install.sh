#!/usr/bin/env bash
# Checks, outside the checkout, that a wheel and the committed HEAD both install and run the README's Python example.
# It needs no GPU and no CUDA toolkit. CARGO_TARGET_DIR keeps the builds for next time.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target}
cd "$work"
awk '$0 == "```python" { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/README.md" >example.py

check() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet "$2"
  "$1/bin/python" -c "import datafusion_gpu_sort as gpu; assert len(gpu.sql('SELECT 1')) == 1"
  "$1/bin/pip" install --quiet pyarrow
  "$1/bin/python" example.py >printed
  grep --quiet '3 rows' printed
  rm sorted.parquet
  echo "ok: $1"
}

python3 -m venv builder
builder/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
ls -l wheels
(($(cat wheels/*abi3*.whl | wc -c) < 60000000))
check from-wheel wheels/*.whl
check from-git "git+file://$checkout"
