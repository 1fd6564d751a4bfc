// Stable LSD radix sort of (key, u32 value) pairs, in one sweep over the data a digit.
//
// One kernel counts the digits of all passes up front. In a pass, each block ranks one tile by
// digit, learns from the earlier tiles where its share of each bin starts, and writes it there.
#pragma once

#include "primitives/block.cuh"

constexpr u32 RADIX_BINS = 1u << RADIX_BITS;
constexpr u32 RADIX_WARPS = RADIX_THREADS / WARP_LANES;
static_assert(RADIX_THREADS >= RADIX_BINS, "one thread looks after each bin");

template <typename Key>
DEVICE u32 digit_of(Key key, u32 pass) {
  return u32(key >> (pass * RADIX_BITS)) % RADIX_BINS;
}

struct HistogramArgs {
  const void* keys;
  u32* histograms;  // [passes][RADIX_BINS], zeroed.
  u32 count;
  u32 passes;
};

template <typename Key>
struct DigitCounts {
  static constexpr u32 MAX_PASSES = sizeof(Key) * 8 / RADIX_BITS;
  u32 counts[MAX_PASSES * RADIX_BINS];

  DEVICE void accumulate(const HistogramArgs& args) {
    count_in_block(counts, args.passes * RADIX_BINS, args.histograms, [&] {
      for_each_item_looping(args.count, [&](u32 index) {
        const Key key = __ldg(static_cast<const Key*>(args.keys) + index);
#pragma unroll
        for (u32 pass = 0; pass < MAX_PASSES; ++pass) {
          if (pass < args.passes) atomicAdd(&counts[pass * RADIX_BINS + digit_of(key, pass)], 1u);
        }
      });
    });
  }
};

KERNEL(radix_histogram_32, HistogramArgs, MAP_THREADS) {
  BLOCK_SHARED(DigitCounts<u32>, counts);
  counts.accumulate(args);
}

KERNEL(radix_histogram_64, HistogramArgs, MAP_THREADS) {
  BLOCK_SHARED(DigitCounts<u64>, counts);
  counts.accumulate(args);
}

// The chain through which the tiles of a pass learn where their share of one bin starts.
//
// A tile publishes its own count, walks back adding counts until it meets a published end position,
// and then publishes its own end position. Invariants:
//  - Tag and number share one word, written and read whole, and nothing else passes between blocks.
//    So relaxed accesses suffice.
//  - Tiles are numbered in the order in which blocks start, and publish their count before they
//    wait. So a block waits only for blocks that are running and not blocked.
//  - Tile 0 publishes an end position without looking back, so every walk ends.
//  - Tags grow with the pass, so a word left by an earlier pass reads as "nothing yet", and the
//    array is zeroed only once a sort.
struct LookBack {
  u64* words;  // This bin's word of tile 0. Tiles are RADIX_BINS words apart.
  u32 pass;

  DEVICE u32 count_tag() const { return 2 * pass + 1; }
  DEVICE u32 end_tag() const { return 2 * pass + 2; }

  DEVICE void publish(u32 tile, u32 tag, u32 number) const {
    store_relaxed(words + u64(tile) * RADIX_BINS, u64(tag) << 32 | number);
  }

  DEVICE u32 start_of(u32 tile) const {
    u32 start = 0;
    for (const u64* earlier = words + u64(tile - 1) * RADIX_BINS;;) {
      const u64 word = load_relaxed(earlier);
      const u32 tag = word >> 32;
      if (tag < count_tag()) {
        spin_pause();
        continue;
      }
      start += u32(word);
      if (tag == end_tag()) return start;
      earlier -= RADIX_BINS;
    }
  }
};

struct RadixPassArgs {
  const void* keys_in;
  void* keys_out;
  const u32* values_in;  // Null stands for 0, 1, 2, ...
  u32* values_out;
  const u32* histogram;  // [RADIX_BINS], of this pass.
  u32* next_tile;        // Zeroed.
  u64* look_back;        // [tiles][RADIX_BINS]
  u32 count;
  u32 pass;
};

// One block's work in one pass.
template <typename Key, u32 ITEMS>
class RadixTile {
 public:
  static constexpr u32 SIZE = RADIX_THREADS * ITEMS;

  struct Shared {
    union {  // One member a phase, with a barrier between phases.
      u32 warp_bins[RADIX_WARPS][RADIX_BINS];
      Key keys[SIZE];
      u32 values[SIZE];
    };
    u32 bin_shift[RADIX_BINS];  // Output position minus position in the ranked tile.
    BlockScan<u32, RADIX_THREADS> tile_scan, histogram_scan;
    u32 tile;
  };

  DEVICE RadixTile(const RadixPassArgs& args, Shared& shared) : args(args), shared(shared) {}

  DEVICE void sort() {
    claim_tile();
    if (size == SIZE) sort_claimed<true>();
    else sort_claimed<false>();
  }

 private:
  const RadixPassArgs& args;
  Shared& shared;
  u32 tile, size;
  Key keys[ITEMS];
  u32 ranks[ITEMS];

  // This thread's bin within the tile. Meaningful in the first RADIX_BINS threads.
  struct Bin {
    u32 start, count;
  };

  template <bool FULL>
  DEVICE void sort_claimed() {
    load_keys<FULL>();
    rank_in_warp();
    const Bin bin = rank_in_tile();
    stage_keys();
    u32 values[ITEMS];
    load_values<FULL>(values);  // In flight while the look-back waits.
    locate(bin);
    write_pairs<FULL>(values);
  }

  DEVICE bool owns_bin() const { return threadIdx.x < RADIX_BINS; }
  DEVICE LookBack chain() const { return {args.look_back + threadIdx.x, args.pass}; }

  // A warp holds consecutive inputs, and ranks them in the order of this index. That makes the sort stable.
  DEVICE u32 input_index(u32 item) const { return (warp_index() * ITEMS + item) * WARP_LANES + lane_index(); }

  DEVICE void claim_tile() {
    if (threadIdx.x == 0) shared.tile = atomicAdd(args.next_tile, 1u);
    for (u32 bin = lane_index(); bin < RADIX_BINS; bin += WARP_LANES) shared.warp_bins[warp_index()][bin] = 0;
    __syncthreads();
    tile = shared.tile;
    size = min(args.count - tile * SIZE, SIZE);
  }

  // The last tile is padded with keys that rank after all real ones. No tile reads its counts.
  template <bool FULL>
  DEVICE void load_keys() {
    const Key* source = static_cast<const Key*>(args.keys_in) + tile * SIZE;
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      keys[item] = FULL || input_index(item) < size ? source[input_index(item)] : ~Key(0);
    }
  }

  template <bool FULL>
  DEVICE void load_values(u32 (&values)[ITEMS]) const {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 index = tile * SIZE + input_index(item);
      values[item] = args.values_in && (FULL || input_index(item) < size) ? args.values_in[index] : index;
    }
  }

  DEVICE void rank_in_warp() {
    u32* bins = shared.warp_bins[warp_index()];
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 digit = digit_of(keys[item], args.pass);
      const u32 peers = warp_peers<RADIX_BITS>(digit);
      const u32 leader = 31 - __clz(peers);
      const u32 peers_below = __popc(peers & lanes_below());
      u32 earlier = 0;
      if (lane_index() == leader) earlier = atomicAdd(&bins[digit], peers_below + 1);
      ranks[item] = __shfl_sync(ALL_LANES, earlier, leader) + peers_below;
    }
    __syncthreads();
  }

  DEVICE Bin rank_in_tile() {
    Bin bin{0, 0};
    if (owns_bin()) {
#pragma unroll
      for (u32 warp = 0; warp < RADIX_WARPS; ++warp) bin.count += shared.warp_bins[warp][threadIdx.x];
      if (tile > 0) chain().publish(tile, chain().count_tag(), bin.count);
    }
    bin.start = shared.tile_scan.sum(bin.count).before;
    if (owns_bin()) {
      u32 start = bin.start;
#pragma unroll
      for (u32 warp = 0; warp < RADIX_WARPS; ++warp) {
        const u32 count = shared.warp_bins[warp][threadIdx.x];
        shared.warp_bins[warp][threadIdx.x] = start;
        start += count;
      }
    }
    __syncthreads();

#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      ranks[item] += shared.warp_bins[warp_index()][digit_of(keys[item], args.pass)];
    }
    __syncthreads();
    return bin;
  }

  // Going through shared memory in ranked order makes the global writes of a bin consecutive.
  DEVICE void stage_keys() {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) shared.keys[ranks[item]] = keys[item];
  }

  DEVICE void locate(Bin bin) {
    u32 start = 0;
    if (tile == 0) start = shared.histogram_scan.sum(owns_bin() ? args.histogram[threadIdx.x] : 0).before;
    if (owns_bin()) {
      if (tile > 0) start = chain().start_of(tile);
      chain().publish(tile, chain().end_tag(), start + bin.count);
      shared.bin_shift[threadIdx.x] = start - bin.start;
    }
    __syncthreads();
  }

  template <bool FULL>
  DEVICE void write_pairs(const u32 (&values)[ITEMS]) {
    u32 positions[ITEMS];
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 rank = item * RADIX_THREADS + threadIdx.x;
      const Key key = shared.keys[rank];
      positions[item] = rank + shared.bin_shift[digit_of(key, args.pass)];
      if (FULL || rank < size) static_cast<Key*>(args.keys_out)[positions[item]] = key;
    }
    __syncthreads();

#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) shared.values[ranks[item]] = values[item];
    __syncthreads();

#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 rank = item * RADIX_THREADS + threadIdx.x;
      if (FULL || rank < size) args.values_out[positions[item]] = shared.values[rank];
    }
  }
};

using RadixTile32 = RadixTile<u32, RADIX_ITEMS_32>;
using RadixTile64 = RadixTile<u64, RADIX_ITEMS_64>;

KERNEL(radix_pass_32, RadixPassArgs, RADIX_THREADS, RADIX_MIN_BLOCKS) {
  BLOCK_SHARED(RadixTile32::Shared, shared);
  RadixTile32(args, shared).sort();
}

KERNEL(radix_pass_64, RadixPassArgs, RADIX_THREADS, RADIX_MIN_BLOCKS) {
  BLOCK_SHARED(RadixTile64::Shared, shared);
  RadixTile64(args, shared).sort();
}
