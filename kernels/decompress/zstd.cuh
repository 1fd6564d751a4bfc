// Writes each zstd frame from the literals and sequences of its blocks, a CUDA block for each frame.
#pragma once

#include "expand.cuh"
#include "zstd_entropy.cuh"

constexpr u32 THREAD_SEQUENCES = MAX_ELEMENTS / 2 / MAP_THREADS;

struct ZstdFrameArgs {
  const PackedFrame* frames;
  const ZstdBlock* blocks;
  u32* is_corrupt;
};

struct ZstdTile {
  Elements elements;
  BlockScan<u64, MAP_THREADS> scan;
  Expander expander;
  u32 is_corrupt;
};

// Three sums in one word, so that they take one scan. A block has at most 2^17 bytes.
struct SequenceSums {
  u64 packed;

  DEVICE static SequenceSums of(DecodedSequence sequence) {
    const u64 elements = (sequence.literals > 0) + (sequence.length > 0);
    return {elements << 40 | u64(sequence.literals) << 20 | (sequence.literals + sequence.length)};
  }

  DEVICE u32 elements() const { return packed >> 40; }
  DEVICE u32 literals() const { return (packed >> 20) % (1 << 20); }
  DEVICE u32 bytes() const { return packed % (1 << 20); }
};

DEVICE bool unpack_zstd_block(ZstdTile& tile, const PackedFrame& frame, const ZstdBlock& block, Offsets inherited,
                              u32& produced) {
  const u32 count = block.sequence_count + 1;
  u32 used_literals = 0;
  for (u32 first = 0; first < count; first += MAP_THREADS * THREAD_SEQUENCES) {
    DecodedSequence sequences[THREAD_SEQUENCES];
    u64 own = 0;
#pragma unroll
    for (u32 item = 0; item < THREAD_SEQUENCES; ++item) {
      const u32 index = first + threadIdx.x * THREAD_SEQUENCES + item;
      sequences[item] = DecodedSequence::of(index < count ? block.sequences[index] : 0);
      own += SequenceSums::of(sequences[item]).packed;
    }
    const Prefix<u64> prefix = tile.scan.sum(own);
    const SequenceSums before{prefix.before}, total{prefix.total};

    u32 element = before.elements(), literal = used_literals + before.literals(), start = produced + before.bytes();
#pragma unroll
    for (const DecodedSequence& sequence : sequences) {
      if (sequence.literals > 0) tile.elements.set(element++, start, literal);
      literal += sequence.literals;
      start += sequence.literals;
      if (sequence.length == 0) continue;
      const u32 distance = inherited.resolve(sequence.offset);
      if (!is_valid_match(distance, start)) atomicOr(&tile.is_corrupt, 1u);
      tile.elements.set(element++, start, IS_MATCH | distance);
      start += sequence.length;
    }
    used_literals += total.literals();
    produced += total.bytes();
    if (threadIdx.x == 0) tile.elements.starts[total.elements()] = produced;
    __syncthreads();
    if (tile.is_corrupt || produced > frame.out_size) return false;
    tile.expander.run(tile.elements, total.elements(), block.literals, frame.out);
  }
  return true;
}

KERNEL(unpack_zstd_frames, ZstdFrameArgs, MAP_THREADS) {
  BLOCK_SHARED(ZstdTile, tile);
  if (threadIdx.x == 0) tile.is_corrupt = 0;
  const PackedFrame frame = args.frames[blockIdx.x];
  Offsets recent{1, 4, 8};
  u32 produced = 0;
  bool is_whole = true;
  for (u32 index = 0; is_whole && index < frame.block_count; ++index) {
    const ZstdBlock& block = args.blocks[frame.first_block + index];
    is_whole = unpack_zstd_block(tile, frame, block, recent, produced);
    const u32* after = block.recent_offsets;
    recent = {recent.resolve(after[0]), recent.resolve(after[1]), recent.resolve(after[2])};
  }
  if (!(is_whole && produced == frame.out_size) && threadIdx.x == 0) atomicOr(args.is_corrupt, 1u);
}
