#!/usr/bin/env bash
# Builds the compiled part with the emulator, beside its Python files, and runs pytest. PYTHON has requirements.txt.
# It needs micromamba, to install an S3 server.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Naming the example gives the dependencies the features that they have under `cargo test`, so none is built again.
cargo build -p 'datafusion-gpu-sort*' --features emulator,proto,cli,ballista,cudarc --lib --example order_by
cp "${CARGO_TARGET_DIR:-target}/debug/lib_native.so" python/datafusion_gpu_sort/_native.abi3.so

# An S3 server on loopback. With these keys in the environment, no client asks a cloud for any.
minio=target/minio
[[ -x $minio/bin/minio ]] || micromamba create --quiet --yes --prefix "$PWD/$minio" --channel conda-forge minio-server
port=$("${PYTHON:-python3}" -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
export AWS_ENDPOINT_URL=http://127.0.0.1:$port AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY=only-for-tests
export AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true GPU_SORT_TEST_BUCKET=bucket
objects=$(mktemp -d)
MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_BROWSER=off MINIO_UPDATE=off \
  "$minio/bin/minio" server --quiet --address "127.0.0.1:$port" --certs-dir "$objects/certs" "$objects/data" &
trap 'kill $! && wait; rm -r "$objects"' EXIT
curl --silent --fail --noproxy '*' --retry 30 --retry-delay 1 --retry-all-errors "$AWS_ENDPOINT_URL/minio/health/cluster"

PYTHONPATH=$PWD/python "${PYTHON:-python3}" -m pytest "$@"
