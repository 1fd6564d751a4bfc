// Merges groups of sorted runs by rank: a key's place is its index in its own run plus its rank in
// each of the others. It counts keys that are equal to it in earlier runs, and not in later ones.
// So every key gets a place of its own, and equal keys keep their order.
#pragma once

#include "primitives/pairs.cuh"

struct MergeArgs {
  Pairs in;
  Pairs out;
  const u32* offsets;  // [runs + 1]. Null if all runs but the last have `run_length` keys.
  u32 run_length;
  u32 runs;
  u32 fan_in;  // Neighbouring runs that become one. At most MERGE_MAX_FAN_IN.
  u32 count;

  DEVICE u32 start_of(u32 run) const { return offsets ? offsets[run] : u32(min(u64(run) * run_length, u64(count))); }

  DEVICE u32 run_holding(u32 index) const {
    return offsets ? partition_point(1, runs, [&](u32 run) { return offsets[run] <= index; }) - 1 : index / run_length;
  }
};

// For each run of the group, the part in which the ranks of a block's keys lie.
struct RankBounds {
  u32 of_run[MERGE_MAX_FAN_IN][2];
};

template <typename Key>
DEVICE bool precedes(Key other, Key key, bool in_earlier_run) {
  return in_earlier_run ? other <= key : other < key;
}

// Places the keys `part` of `run`, of which there are at most MAP_TILE.
template <typename Key>
DEVICE void place_by_rank(const MergeArgs& args, RankBounds& bounds, u32 run, Segment part) {
  const Key* all = args.in.keys_as<Key>();
  const u32 first_run = run - run % args.fan_in, runs = min(args.fan_in, args.runs - first_run);

  // The first and the last key search whole runs. The others search only between those two ranks.
  if (threadIdx.x < 2 * runs) {
    const u32 other = first_run + threadIdx.x / 2;
    const Key key = all[threadIdx.x % 2 ? part.end - 1 : part.begin];
    bounds.of_run[threadIdx.x / 2][threadIdx.x % 2] = partition_point(
        args.start_of(other), args.start_of(other + 1), [&](u32 at) { return precedes(all[at], key, other < run); });
  }

  Key keys[MAP_ITEMS];
  u32 places[MAP_ITEMS];
#pragma unroll
  for (u32 item = 0; item < MAP_ITEMS; ++item) {
    const u32 index = min(part.begin + item * MAP_THREADS + threadIdx.x, part.end - 1);
    keys[item] = all[index];
    places[item] = args.start_of(first_run) + index - args.start_of(run);
  }
  __syncthreads();

  for (u32 other = first_run; other < first_run + runs; ++other) {
    if (other == run) continue;
    const u32 low = bounds.of_run[other - first_run][0];
    u32 ranks[MAP_ITEMS];
#pragma unroll
    for (u32 item = 0; item < MAP_ITEMS; ++item) ranks[item] = low;
    // All searches take the same steps, so that a thread's loads are in flight together.
    for (u32 left = max(bounds.of_run[other - first_run][1], low) - low; left > 0; left /= 2) {
      const u32 step = left - left / 2;
#pragma unroll
      for (u32 item = 0; item < MAP_ITEMS; ++item) {
        if (precedes(all[ranks[item] + step - 1], keys[item], other < run)) ranks[item] += step;
      }
    }
#pragma unroll
    for (u32 item = 0; item < MAP_ITEMS; ++item) places[item] += ranks[item] - args.start_of(other);
  }

#pragma unroll
  for (u32 item = 0; item < MAP_ITEMS; ++item) {
    const u32 index = part.begin + item * MAP_THREADS + threadIdx.x;
    if (index < part.end) args.out.store(places[item], keys[item], args.in.value(index));
  }
  __syncthreads();
}

// Runs that are not sorted give a wrong order, but every place is still inside the group.
template <typename Key>
DEVICE void merge_by_rank(const MergeArgs& args) {
  BLOCK_SHARED(RankBounds, bounds);
  const u32 end = min((blockIdx.x + 1) * MAP_TILE, args.count);
  for (u32 begin = blockIdx.x * MAP_TILE; begin < end;) {
    const u32 run = args.run_holding(begin);
    const Segment part{begin, min(args.start_of(run + 1), end)};
    place_by_rank<Key>(args, bounds, run, part);
    begin = part.end;
  }
}
KERNEL_FOR_KEYS(merge_by_rank, MergeArgs, MAP_THREADS)
