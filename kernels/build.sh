#!/usr/bin/env bash
# Rebuilds prebuilt/kernels.fatbin. With --check, only tells whether it matches the sources.
set -euo pipefail
cd "$(dirname "$0")"
export LC_ALL=C

NVCC_RELEASE=12.8
# Machine code also serves later cards of the same major version. The PTX serves all others.
ARCHITECTURES=(75 80 86 90 100 120)

checksums() { sha256sum build.sh kernels.cu ./*.cuh primitives/*.cuh prebuilt/kernels.fatbin; }

if [[ "${1:-}" == --check ]]; then
  diff prebuilt/SHA256SUMS <(checksums) && exit
  echo "The kernel image is older than its sources: run kernels/build.sh" >&2
  exit 1
fi

nvcc=${NVCC:-nvcc}
if [[ "$("$nvcc" --version)" != *"release $NVCC_RELEASE,"* ]]; then
  echo "The image is built with nvcc $NVCC_RELEASE: set NVCC to it (see docs/kernels.md)" >&2
  exit 1
fi

targets=(-gencode "arch=compute_${ARCHITECTURES[0]},code=compute_${ARCHITECTURES[0]}")
for architecture in "${ARCHITECTURES[@]}"; do
  targets+=(-gencode "arch=compute_$architecture,code=sm_$architecture")
done
"$nvcc" -std=c++17 -O3 --threads 0 --Werror all-warnings -Xfatbin -compress-all "${targets[@]}" "$@" \
  -fatbin kernels.cu -o prebuilt/kernels.fatbin
checksums >prebuilt/SHA256SUMS
