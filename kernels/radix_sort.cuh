// Stable LSD radix sort of pairs, in one sweep over the data a digit.
//
// One kernel counts the digits of all passes up front. In a pass, each block ranks one tile by
// digit, learns from the earlier tiles where its share of each bin starts, and writes it there.
// The input is one array, or a list of segments that are each sorted in their own place.
#pragma once

#include "primitives/pairs.cuh"

constexpr u32 RADIX_BINS = 1u << RADIX_BITS;
constexpr u32 RADIX_WARPS = RADIX_THREADS / WARP_LANES;
static_assert(RADIX_THREADS >= RADIX_BINS, "one thread looks after each bin");

template <typename Key>
constexpr u32 RADIX_ITEMS = sizeof(Key) == 4 ? RADIX_ITEMS_32 : RADIX_ITEMS_64;
template <typename Key>
constexpr u32 RADIX_TILE = RADIX_THREADS * RADIX_ITEMS<Key>;

template <typename Key>
DEVICE u32 digit_of(Key key, u32 shift) {
  return u32(key >> shift) % RADIX_BINS;
}

struct RadixArgs {
  Pairs in;
  Pairs out;
  const TiledSegment* segments;  // Null for one array of `count` keys.
  u32* tile_segments;            // [tiles] The histogram kernel finds these for the others.
  u32* histograms;               // [segments][passes][RADIX_BINS], zeroed.
  u32* next_tile;                // [passes], zeroed.
  u64* look_back;                // [tiles][RADIX_BINS], zeroed.
  u32 count;                     // Of keys, or of segments if there is a list.
  u32 first_shift;               // Of the digit of pass 0.
  u32 passes;
  u32 pass;

  DEVICE u32* histogram(u32 segment, u32 of_pass) const {
    return histograms + (u64(segment) * passes + of_pass) * RADIX_BINS;
  }
};

// The keys of one tile of a segment.
template <typename Key>
DEVICE Segment tile_of(TiledSegment segment, u32 tile) {
  const u32 begin = segment.begin + (tile - segment.first_tile) * RADIX_TILE<Key>;
  return {begin, min(begin + RADIX_TILE<Key>, segment.end)};
}

template <typename Key>
struct DigitCounts {
  static constexpr u32 MAX_PASSES = sizeof(Key) * 8 / RADIX_BITS;
  u32 bins[MAX_PASSES * RADIX_BINS];

  DEVICE void add(Key key, const RadixArgs& args) {
    key >>= args.first_shift;
#pragma unroll
    for (u32 pass = 0; pass < MAX_PASSES; ++pass) {
      if (pass < args.passes) atomicAdd(&bins[pass * RADIX_BINS + digit_of(key, pass * RADIX_BITS)], 1u);
    }
  }
};

// One array takes a grid of any size, and segments take one block a tile.
template <typename Key>
DEVICE void radix_histogram(const RadixArgs& args) {
  BLOCK_SHARED(DigitCounts<Key>, counts);
  u32 segment = 0;
  Segment range{0, args.count};
  u32 first = blockIdx.x * HISTOGRAM_ITEMS * MAP_THREADS, stride = gridDim.x * HISTOGRAM_ITEMS * MAP_THREADS;
  if (args.segments) {
    segment = partition_point(1, args.count, [&](u32 at) { return args.segments[at].first_tile <= blockIdx.x; }) - 1;
    if (threadIdx.x == 0) args.tile_segments[blockIdx.x] = segment;
    range = tile_of<Key>(args.segments[segment], blockIdx.x);
    first = range.begin;
    stride = HISTOGRAM_ITEMS * MAP_THREADS;
  }

  count_in_block(counts.bins, args.passes * RADIX_BINS, args.histogram(segment, 0), [&] {
    for (u32 start = first + threadIdx.x; start < range.end; start += stride) {
      Key keys[HISTOGRAM_ITEMS];
#pragma unroll
      for (u32 item = 0; item < HISTOGRAM_ITEMS; ++item) {
        const u32 index = start + item * MAP_THREADS;
        keys[item] = index < range.end ? args.in.keys_as<Key>()[index] : 0;
      }
#pragma unroll
      for (u32 item = 0; item < HISTOGRAM_ITEMS; ++item) {
        if (start + item * MAP_THREADS < range.end) counts.add(keys[item], args);
      }
    }
  });
}
KERNEL_FOR_KEYS(radix_histogram, RadixArgs, MAP_THREADS)

// The chain through which the tiles of a pass learn where their share of one bin starts.
//
// A tile publishes its own count, walks back adding counts until it meets a published end position,
// and then publishes its own end position. Invariants:
//  - Tag and number share one word, written and read whole, and nothing else passes between blocks.
//    So relaxed accesses suffice.
//  - Tiles are numbered in the order in which blocks start, and publish their count before they
//    wait. So a block waits only for blocks that are running and not blocked.
//  - A segment's first tile publishes only an end position, without looking back. So every walk
//    ends, and within its own segment.
//  - Tags grow with the pass, so a word left by an earlier pass reads as "nothing yet", and the
//    array is zeroed only once a sort.
struct LookBack {
  u64* words;  // This bin's word of tile 0. Tiles are RADIX_BINS words apart.
  u32 pass;

  DEVICE u32 count_tag() const { return 2 * pass + 1; }
  DEVICE u32 end_tag() const { return 2 * pass + 2; }
  DEVICE u64* word_of(u32 tile) const { return words + u64(tile) * RADIX_BINS; }
  DEVICE void publish(u32 tile, u32 tag, u32 number) const { store_relaxed(word_of(tile), u64(tag) << 32 | number); }

  DEVICE u32 start_of(u32 tile) const {
    for (u32 start = 0;;) {
      const u64 word = load_relaxed(word_of(tile - 1));
      const u32 tag = word >> 32;
      if (tag < count_tag()) {
        spin_pause();
        continue;
      }
      start += u32(word);
      if (tag == end_tag()) return start;
      --tile;
    }
  }
};

// One block's work in one pass.
template <typename Key>
class RadixTile {
 public:
  static constexpr u32 ITEMS = RADIX_ITEMS<Key>;
  static constexpr u32 SIZE = RADIX_TILE<Key>;

  struct Shared {
    union {  // One member a phase, with a barrier between phases.
      u32 warp_bins[RADIX_WARPS][RADIX_BINS];
      Key keys[SIZE];
      u32 values[SIZE];
    };
    u32 bin_shift[RADIX_BINS];  // Output position minus position in the ranked tile.
    BlockScan<u32, RADIX_THREADS> tile_scan, histogram_scan;
    u32 tile;
    u32 shift;
  };

  DEVICE RadixTile(const RadixArgs& args, Shared& shared)
      : args(args), shared(shared), shift(args.first_shift + args.pass * RADIX_BITS) {}

  DEVICE void sort() {
    claim_tile();
    if (range.length() == SIZE) sort_claimed<true>();
    else sort_claimed<false>();
  }

 private:
  const RadixArgs& args;
  Shared& shared;
  const u32 shift;
  u32 tile;
  bool opens_segment;
  Segment range;
  Key keys[ITEMS];
  u32 ranks[ITEMS];

  // This thread's bin within the tile. Meaningful in the first RADIX_BINS threads.
  struct Bin {
    u32 start, count;
  };

  template <bool FULL>
  DEVICE void sort_claimed() {
    load_keys<FULL>();
    count_in_warp();
    const Bin bin = place_warps();
    rank_keys();
    stage_keys();
    locate(bin);
    u32 digits[(ITEMS + 3) / 4] = {};
    write_keys<FULL>(digits);  // Ends in a barrier, so the values may take the keys' place.
    u32 values[ITEMS];
    load_values<FULL>(values);  // Loading them any earlier is slower.
    write_values<FULL>(values, digits);
  }

  DEVICE bool owns_bin() const { return threadIdx.x < RADIX_BINS; }
  DEVICE LookBack chain() const { return {args.look_back + threadIdx.x, args.pass}; }
  DEVICE u32 segment_index() const { return args.segments ? args.tile_segments[tile] : 0; }

  // A warp holds consecutive inputs, and ranks them in the order of this index. That makes the sort stable.
  DEVICE u32 input_index(u32 item) const { return (warp_index() * ITEMS + item) * WARP_LANES + lane_index(); }

  DEVICE void claim_tile() {
    if (threadIdx.x == 0) {
      shared.tile = atomicAdd(args.next_tile + args.pass, 1u);
      shared.shift = shift;
    }
#pragma unroll
    for (u32 bin = 0; bin < RADIX_BINS; bin += WARP_LANES) shared.warp_bins[warp_index()][bin + lane_index()] = 0;
    __syncthreads();
    tile = shared.tile;
    const TiledSegment segment = args.segments ? args.segments[segment_index()] : TiledSegment{0, args.count, 0};
    opens_segment = tile == segment.first_tile;
    range = tile_of<Key>(segment, tile);
  }

  // A segment's last tile is padded with keys that rank after all real ones. No tile reads its counts.
  template <bool FULL>
  DEVICE void load_keys() {
    const Key* source = args.in.keys_as<Key>() + range.begin + input_index(0);
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      keys[item] = FULL || input_index(item) < range.length() ? source[item * WARP_LANES] : ~Key(0);
    }
  }

  template <bool FULL>
  DEVICE void load_values(u32 (&values)[ITEMS]) const {
    const u32 first = range.begin + input_index(0);
    const u32* source = args.in.values + first;
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const bool stored = args.in.values && (FULL || input_index(item) < range.length());
      values[item] = stored ? source[item * WARP_LANES] : first + item * WARP_LANES;
    }
  }

  // Counting before ranking lets the tile publish early, so that later tiles seldom wait for it.
  DEVICE void count_in_warp() {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      atomicAdd(&shared.warp_bins[warp_index()][digit_of(keys[item], shift)], 1u);
    }
    __syncthreads();
  }

  // Turns each warp's count of each digit into the rank of its first such key.
  DEVICE Bin place_warps() {
    Bin bin{0, 0};
    u32 counts[RADIX_WARPS];
    if (owns_bin()) {
#pragma unroll
      for (u32 warp = 0; warp < RADIX_WARPS; ++warp) bin.count += counts[warp] = shared.warp_bins[warp][threadIdx.x];
      if (!opens_segment) chain().publish(tile, chain().count_tag(), bin.count);
    }
    bin.start = shared.tile_scan.sum(bin.count).before;
    if (owns_bin()) {
      u32 start = bin.start;
#pragma unroll
      for (u32 warp = 0; warp < RADIX_WARPS; ++warp) {
        shared.warp_bins[warp][threadIdx.x] = start;
        start += counts[warp];
      }
    }
    __syncthreads();
    return bin;
  }

  DEVICE void rank_keys() {
    u32* bins = shared.warp_bins[warp_index()];
    // Read anew, or the compiler would keep every digit from the counting, and run out of registers.
    const u32 shift = shared.shift;
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 digit = digit_of(keys[item], shift);
      const u32 peers = warp_peers<RADIX_BITS>(digit);
      ranks[item] = bins[digit] + __popc(peers & lanes_below());
      __syncwarp();
      const bool is_last_peer = peers >> lane_index() == 1;
      if (is_last_peer) bins[digit] = ranks[item] + 1;
      __syncwarp();
    }
    __syncthreads();
  }

  // Going through shared memory in ranked order makes the global writes of a bin consecutive.
  DEVICE void stage_keys() {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) shared.keys[ranks[item]] = keys[item];
  }

  DEVICE void locate(Bin bin) {
    u32 start = range.begin;
    if (opens_segment) {
      const u32 in_segment = owns_bin() ? args.histogram(segment_index(), args.pass)[threadIdx.x] : 0;
      start += shared.histogram_scan.sum(in_segment).before;
    }
    if (owns_bin()) {
      if (!opens_segment) start = chain().start_of(tile);
      chain().publish(tile, chain().end_tag(), start + bin.count);
      shared.bin_shift[threadIdx.x] = start - bin.start;
    }
    __syncthreads();
  }

  // Neighbouring warps write the two parts of one sector. A pass is bound by the L2 cache, and is 5%
  // faster when those arrive together.
  DEVICE static void keep_in_step() { __syncthreads(); }

  // Keeps the digits for the values, four to a register.
  template <bool FULL>
  DEVICE void write_keys(u32* digits) {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 rank = item * RADIX_THREADS + threadIdx.x;
      const Key key = shared.keys[rank];
      const u32 digit = digit_of(key, shift);
      digits[item / 4] = digits[item / 4] + (digit << item % 4 * 8);
      if (FULL || rank < range.length()) args.out.keys_as<Key>()[rank + shared.bin_shift[digit]] = key;
      keep_in_step();
    }
  }

  template <bool FULL>
  DEVICE void write_values(const u32 (&values)[ITEMS], const u32* digits) {
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) shared.values[ranks[item]] = values[item];
    __syncthreads();

#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 rank = item * RADIX_THREADS + threadIdx.x;
      const u32 digit = digit_of(digits[item / 4], item % 4 * 8);
      if (FULL || rank < range.length()) args.out.values[rank + shared.bin_shift[digit]] = shared.values[rank];
      keep_in_step();
    }
  }
};

template <typename Key>
DEVICE void radix_pass(const RadixArgs& args) {
  BLOCK_SHARED(typename RadixTile<Key>::Shared, shared);
  RadixTile<Key>(args, shared).sort();
}
KERNEL_FOR_KEYS(radix_pass, RadixArgs, RADIX_THREADS, RADIX_MIN_BLOCKS)

// Brings segments back to their array after an odd number of passes. One block a tile.
template <typename Key>
DEVICE void copy_segments(const RadixArgs& args) {
  const Segment range = tile_of<Key>(args.segments[args.tile_segments[blockIdx.x]], blockIdx.x);
  for (u32 index = range.begin + threadIdx.x; index < range.end; index += MAP_THREADS) {
    args.out.store(index, args.in.keys_as<Key>()[index], args.in.values[index]);
  }
}
KERNEL_FOR_KEYS(copy_segments, RadixArgs, MAP_THREADS)
