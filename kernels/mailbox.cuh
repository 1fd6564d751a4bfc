// Moves a small table or result between device memory and pinned host memory, without a copy engine.
#pragma once

#include "primitives/platform.cuh"

struct CopyWordsArgs {
  const u32* from;
  u32* to;
  u32 count;
};

KERNEL(copy_words, CopyWordsArgs, 256) {
  const u32 index = blockIdx.x * 256 + threadIdx.x;
  if (index < args.count) args.to[index] = args.from[index];
}
