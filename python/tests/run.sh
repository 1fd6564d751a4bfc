#!/usr/bin/env bash
# Builds the compiled part with the emulator, beside its Python files, and runs pytest. PYTHON has requirements.txt.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Naming the example gives the dependencies the features that they have under `cargo test`, so none is built again.
cargo build -p 'datafusion-gpu-sort*' --features emulator,proto,cli,ballista --lib --example order_by
cp "${CARGO_TARGET_DIR:-target}/debug/lib_native.so" python/datafusion_gpu_sort/_native.abi3.so
PYTHONPATH=$PWD/python "${PYTHON:-python3}" -m pytest "$@"
