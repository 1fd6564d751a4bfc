// The functions that depend only on a row's place among its partition and its peers, and filters on them.
#pragma once

#include "rows.cuh"

enum class Ranking : u32 { ROW_NUMBER, RANK, DENSE_RANK, PERCENT_RANK, CUME_DIST, NTILE };

struct RankingArgs {
  const u32* order;
  BitIndex partitions;
  BitIndex peers;
  void* out;  // u64, or double for the two fractions.
  u32 rows;
  Ranking ranking;
  u32 buckets;
  u32 highest;  // Higher ranks are not written. Writes to scattered rows take most of the time.
};

// The first `rows % buckets` buckets have one row more than the others.
DEVICE u32 bucket_of(u32 row, u32 rows, u32 buckets) {
  const u32 size = rows / buckets, larger = rows % buckets;
  return row < larger * (size + 1) ? row / (size + 1) : (row - larger) / size;
}

KERNEL(rank_rows, RankingArgs, MAP_THREADS) {
  for_each_item(args.rows, [&](u32 slot) {
    const Segment partition = group_of(args.partitions, slot);
    const u32 first = partition.begin, rows = partition.length();
    const auto whole = [&](u32 from_zero) {
      if (from_zero < args.highest) static_cast<u64*>(args.out)[args.order[slot]] = from_zero + 1;
    };
    const auto fraction = [&](u32 part, u32 all) {
      static_cast<double*>(args.out)[args.order[slot]] = double(part) / all;
    };
    switch (args.ranking) {
      case Ranking::ROW_NUMBER: return whole(slot - first);
      case Ranking::RANK: return whole(group_of(args.peers, slot).begin - first);
      case Ranking::DENSE_RANK: return whole(group_number(args.peers, slot) - group_number(args.peers, first));
      case Ranking::PERCENT_RANK: return fraction(group_of(args.peers, slot).begin - first, max(rows - 1, 1u));
      case Ranking::CUME_DIST: return fraction(group_of(args.peers, slot).end - first, rows);
      case Ranking::NTILE: return whole(bucket_of(slot - first, rows, args.buckets));
    }
  });
}

struct RankFilterArgs {
  const u32* order;
  const u64* ranks;  // By row.
  u32* kept;         // A bit a slot. Bits that other filters have cleared stay clear.
  u64 least;
  u64 most;
  u32 rows;
};

// A warp reads its word before the ballot, and writes it afterwards.
KERNEL(filter_ranks, RankFilterArgs, MAP_THREADS) {
  write_bitmap_tile(blockIdx.x, args.rows, args.kept, [&](u32 slot) {
    const u64 rank = args.ranks[args.order[slot]];
    return bit_at(args.kept, slot) && args.least <= rank && rank <= args.most;
  });
}
