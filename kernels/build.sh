#!/usr/bin/env bash
# Rebuilds the two images in prebuilt/. With --check, only tells whether they match the sources.
set -euo pipefail
cd "$(dirname "$0")"
export LC_ALL=C

NVCC_RELEASE=12.8
# Machine code also serves later cards of the same major version. The PTX serves all others.
ARCHITECTURES=(75 80 86 90 100 120)
# Drivers refuse PTX that is newer than they are. This is the version of CUDA 12.0, the oldest that we support.
PTX_VERSION=8.0

checksums() { sha256sum build.sh kernels.cu ./*.cuh ./*/*.cuh prebuilt/*.fatbin; }

if [[ "${1:-}" == --check ]]; then
  diff prebuilt/SHA256SUMS <(checksums) && exit
  echo "The kernel image is older than its sources: run kernels/build.sh" >&2
  exit 1
fi

nvcc=${NVCC:-nvcc}
if [[ "$("$nvcc" --version)" != *"release $NVCC_RELEASE,"* ]]; then
  echo "The image is built with nvcc $NVCC_RELEASE: set NVCC to it (see CONTRIBUTING.md)" >&2
  exit 1
fi

compile() { "$nvcc" -std=c++17 -O3 --threads 0 --Werror all-warnings -Xfatbin -compress-all "$@"; }

targets=()
for architecture in "${ARCHITECTURES[@]}"; do
  targets+=(-gencode "arch=compute_$architecture,code=sm_$architecture")
done
compile "${targets[@]}" "$@" -fatbin kernels.cu -o prebuilt/kernels.fatbin

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
oldest=${ARCHITECTURES[0]}
compile -arch "compute_$oldest" "$@" -ptx kernels.cu -o "$work/newest.ptx"
# The pragma is newer than that version, and is only a hint.
sed -e "s/^\.version .*/.version $PTX_VERSION/" -e '/\.pragma "used_bytes_mask/d' "$work/newest.ptx" >"$work/kernels.ptx"
# The assembler checks that the code uses nothing newer than the version that it now claims.
compile -arch "sm_$oldest" -cubin "$work/kernels.ptx" -o "$work/check.cubin"
compile -gencode "arch=compute_$oldest,code=compute_$oldest" -fatbin "$work/kernels.ptx" -o prebuilt/ptx.fatbin
checksums >prebuilt/SHA256SUMS
