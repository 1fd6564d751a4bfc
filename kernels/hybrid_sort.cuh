// The two ends of the hybrid sort: choosing how many top digits get radix passes, and finishing the
// buckets that those leave. A bucket is a run of keys that agree above their low bits.
#pragma once

#include "segmented_sort.cuh"

constexpr u32 MAX_DIGITS = 64 / RADIX_BITS;

struct CollisionArgs {
  const void* keys;
  u32* collisions;  // [MAX_DIGITS], zeroed. Entry d counts sampled pairs that share d + 1 top digits.
  u32 count;
  u32 samples;  // A multiple of MAP_THREADS.
  u32 bits;
};

struct SampledKeys {
  u64 keys[COLLISION_PARTNERS];
  u32 collisions[MAX_DIGITS];
};

// Compares every sample with every later one: a block takes MAP_THREADS of them against
// COLLISION_PARTNERS. Pairs that share a prefix estimate the size of a key's bucket.
template <typename Key>
DEVICE void count_collisions(const CollisionArgs& args) {
  BLOCK_SHARED(SampledKeys, shared);
  const u32 rows = args.samples / MAP_THREADS;
  const u32 first = blockIdx.x % rows * MAP_THREADS, first_partner = blockIdx.x / rows * COLLISION_PARTNERS;
  if (first_partner < first) return;
  const auto left_aligned = [&](u32 sample) {
    return u64(static_cast<const Key*>(args.keys)[sample_position(sample, args.samples, args.count)])
           << (64 - args.bits);
  };

  if (threadIdx.x < COLLISION_PARTNERS) shared.keys[threadIdx.x] = left_aligned(first_partner + threadIdx.x);
  const u64 key = left_aligned(first + threadIdx.x);
  count_in_block(shared.collisions, MAX_DIGITS, args.collisions, [&] {
    static_assert(COLLISION_PARTNERS < 256, "a thread counts in one byte a digit");
    u64 counts = 0;
    for (u32 partner = 0; partner < COLLISION_PARTNERS; ++partner) {
      const u32 digits = __clzll(key ^ shared.keys[partner]) / RADIX_BITS;
      if (digits > 0 && first_partner + partner > first + threadIdx.x)
        counts += 0x0101010101010101ull >> 8 * (8 - digits);
    }
    for (u32 digit = 0; counts != 0; ++digit, counts >>= 8) atomicAdd(&shared.collisions[digit], u32(counts & 0xff));
  });
}
KERNEL_FOR_KEYS(count_collisions, CollisionArgs, MAP_THREADS)

struct BucketArgs {
  Pairs in;  // In order of the bits above `low_bits`.
  Pairs out;
  SegmentLists long_buckets;
  u32* listed;  // Zeroed. A bit for every SHORT_BUCKET keys, among which at most one long bucket can begin.
  u32 count;
  u32 low_bits;  // Fewer than the key has.
};

// Buckets up to this length are finished here. A warp's ballot then reaches both ends of one.
constexpr u32 SHORT_BUCKET = WARP_LANES;
// A block sees its own keys, and that many more on either side.
constexpr u32 BUCKET_WINDOW = MAP_THREADS * BUCKET_ITEMS;
constexpr u32 BUCKET_TILE = BUCKET_WINDOW - 2 * SHORT_BUCKET;

template <typename Key>
struct BucketWindow {
  Key keys[BUCKET_WINDOW];
  u32 starts[BUCKET_WINDOW / 32];    // A bit for each key that starts a bucket.
  u32 descents[BUCKET_WINDOW / 32];  // A bit for each other key that is less than the one before it.

  DEVICE bool descends_at(u32 slot) const { return descents[slot / 32] >> slot % 32 & 1; }

  // The nearest earlier slot that starts a bucket or descends. 0 if there is none.
  DEVICE u32 mark_before(u32 slot) const {
    for (u32 word = slot / 32, earlier = (1u << slot % 32) - 1;; --word, earlier = ~0u) {
      const u32 marks = (starts[word] | descents[word]) & earlier;
      if (marks != 0) return word * 32 + 31 - __clz(marks);
      if (word == 0) return 0;
    }
  }

  // The slots of the bucket of `slot`. A long one comes out longer than SHORT_BUCKET, but not whole.
  DEVICE Segment bucket_of(u32 slot) const {
    const u32 word = slot / 32, bit = slot % 32;
    const u32 back = u32((u64(starts[word]) << 32 | starts[word - 1]) >> (bit + 1));
    const u32 ahead = u32((u64(starts[word + 1]) << 32 | starts[word]) >> (bit + 1));
    return {slot - __clz(back), slot + 1 + __clz(__brev(ahead))};
  }

  DEVICE bool is_in_order(Segment short_bucket) const {
    const u32 word = short_bucket.begin / 32, last_word = (short_bucket.end - 1) / 32;
    const u64 from_begin = (u64(descents[last_word]) << 32 | descents[word]) >> short_bucket.begin % 32;
    return from_begin << (64 - short_bucket.length()) == 0;
  }

  DEVICE u32 rank_of(u32 slot, Key key, Segment bucket) const {
    u32 rank = 0;
    for (u32 other = bucket.begin; other < bucket.end; ++other)
      rank += Indexed<Key>{keys[other], other} < Indexed<Key>{key, slot};
    return rank;
  }
};

// The first of `most` steps that is not `inside`. The time follows the logarithm of the answer, and not of `most`.
template <typename Inside>
DEVICE u32 gallop(u32 most, Inside inside) {
  u32 low = 0, high = 2 * SHORT_BUCKET;
  for (; high < most && inside(high); high *= 2) low = high;
  return partition_point(low, min(high, most), inside);
}

// Lists the long bucket that descends at `slot`, if no earlier slot of the window shows that too.
//
// Every block that a bucket reaches into may get here. The one that sets its bit in `listed` lists it.
template <typename Key>
DEVICE void list_long_bucket(const BucketArgs& args, const BucketWindow<Key>& window, u32 origin, u32 slot) {
  const u32 mark = window.mark_before(slot), index = origin + slot;
  if (window.descends_at(mark)) return;
  const Key* keys = args.in.keys_as<Key>();
  const auto inside = [&](u32 other) { return (keys[other] ^ window.keys[slot]) >> args.low_bits == 0; };

  const u32 begin =
      mark > 0 ? origin + mark : index - gallop(index, [&](u32 step) { return inside(index - 1 - step); });
  const u32 place = begin / SHORT_BUCKET, bit = 1u << place % 32;
  if (atomicOr(&args.listed[place / 32], bit) & bit) return;
  const u32 end = index + gallop(args.count - index, [&](u32 step) { return inside(index + step); });
  args.long_buckets.push<Key>({begin, end});
}

// Each key of a short bucket counts those that come before it, and goes to that place. Long buckets
// are copied as they are, and listed for the segmented sort. A bucket that is in order needs neither, so
// the copies of a key are done as soon as they have a bucket to themselves.
template <typename Key>
DEVICE void finish_buckets(const BucketArgs& args) {
  BLOCK_SHARED(BucketWindow<Key>, window);
  // Slots before the array wrap around to indices past its end.
  const u32 origin = blockIdx.x * BUCKET_TILE - SHORT_BUCKET;
  const auto slot_of = [](u32 item) { return item * MAP_THREADS + threadIdx.x; };

  Key keys[BUCKET_ITEMS];
  u32 values[BUCKET_ITEMS];
#pragma unroll
  for (u32 item = 0; item < BUCKET_ITEMS; ++item) {
    const u32 index = origin + slot_of(item);
    keys[item] = index < args.count ? args.in.keys_as<Key>()[index] : 0;
    values[item] = index < args.count ? args.in.value(index) : 0;
  }
#pragma unroll
  for (u32 item = 0; item < BUCKET_ITEMS; ++item) window.keys[slot_of(item)] = keys[item];
  __syncthreads();

#pragma unroll
  for (u32 item = 0; item < BUCKET_ITEMS; ++item) {
    const u32 slot = slot_of(item), index = origin + slot;
    const Key before = slot > 0 ? window.keys[slot - 1] : keys[item];
    const bool differs = (keys[item] ^ before) >> args.low_bits != 0;
    const u32 starts = __ballot_sync(ALL_LANES, differs || index == 0 || index >= args.count);
    const u32 descents = __ballot_sync(ALL_LANES, keys[item] < before) & ~starts;
    if (lane_index() == 0) window.starts[slot / 32] = starts, window.descents[slot / 32] = descents;
  }
  __syncthreads();

#pragma unroll
  for (u32 item = 0; item < BUCKET_ITEMS; ++item) {
    const u32 slot = slot_of(item), index = origin + slot;
    if (slot - SHORT_BUCKET >= BUCKET_TILE || index >= args.count) continue;
    const Segment bucket = window.bucket_of(slot);
    const bool is_short = bucket.length() <= SHORT_BUCKET;
    const bool moves = is_short && !window.is_in_order(bucket);
    const u32 place = moves ? bucket.begin + window.rank_of(slot, keys[item], bucket) : slot;
    args.out.store(origin + place, keys[item], values[item]);
    if (!is_short && window.descends_at(slot)) list_long_bucket(args, window, origin, slot);
  }
}
KERNEL_FOR_KEYS(finish_buckets, BucketArgs, MAP_THREADS)
