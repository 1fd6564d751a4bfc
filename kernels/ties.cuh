// Bookkeeping for keys longer than one word: which rows still tie, and where re-sorted rows go.
//
// `order[slot]` is the row at each place of the output so far, and `marks[slot]` says how it compares
// with the row in the slot before. Neighbouring slots that tie form a run.
#pragma once

#include "scan.cuh"

constexpr u8 MARK_TIED = 1;  // Equal in everything that has been sorted on.
constexpr u8 MARK_OPEN = 2;  // Tied, and the word says that its key goes on.

// The rows that one round sorts: those of all selected runs, in slot order. In the first round that
// is every row as one run, and the three pointers are null.
struct TiedRows {
  const u32* order;
  const u32* slots;
  const u32* runs;  // Numbered from 0, ascending.
  u32 count;

  DEVICE u32 slot(u32 index) const { return slots ? slots[index] : index; }
  DEVICE u32 row(u32 index) const { return slots ? order[slots[index]] : index; }
  DEVICE u32 run(u32 index) const { return slots ? runs[index] : 0; }
};

// A round sorts words of 4 or 8 bytes: the run's number above `key_bits` bits of key.
struct Words {
  void* words;
  u32* rows;  // Null in the first round, where a word's row is its index.
  u32 bytes;
  u32 key_bits;

  DEVICE u64 load(u32 index) const {
    return bytes == 4 ? static_cast<const u32*>(words)[index] : static_cast<const u64*>(words)[index];
  }

  DEVICE void store(u32 index, u32 run, u64 key, u32 row) const {
    const u64 word = key_bits < 64 ? u64(run) << key_bits | key : key;
    if (bytes == 4) static_cast<u32*>(words)[index] = u32(word);
    else static_cast<u64*>(words)[index] = word;
    if (rows) rows[index] = row;
  }
};

struct SelectTiesArgs {
  const u8* marks;
  u64* tile_sums;
  u32* slots;
  u32* runs;
  u32 count;
  u32 mark;
};

// Counts both in one scan: a selected slot in the low half, the start of a run in the high half.
DEVICE u64 tie_tally(const SelectTiesArgs& args, u32 slot) {
  if (args.marks[slot] & args.mark) return 1;
  const bool starts_run = slot + 1 < args.count && (args.marks[slot + 1] & args.mark);
  return starts_run ? 1ull << 32 | 1 : 0;
}

KERNEL(count_ties, SelectTiesArgs, SCAN_THREADS) {
  BLOCK_SHARED(TileScan, scan);
  sum_tile(scan, args.count, args.tile_sums, [&](u32 slot) { return tie_tally(args, slot); });
}

struct SelectedTile {
  TileScan scan;
  u32 slots[SCAN_TILE];
  u32 runs[SCAN_TILE];
};

// A thread scans consecutive slots. They go through shared memory, so that neighbours write neighbouring places.
KERNEL(select_ties, SelectTiesArgs, SCAN_THREADS) {
  BLOCK_SHARED(SelectedTile, tile);
  const u64 tile_offset = args.tile_sums[blockIdx.x];
  const u32 first = u32(tile_offset), selected = u32(args.tile_sums[blockIdx.x + 1]) - first;
  if (selected == 0) return;
  scan_tile(
      tile.scan, args.count, tile_offset, [&](u32 slot) { return tie_tally(args, slot); },
      [&](u32 slot, u64 tally, u64 before) {
        if (tally == 0) return;
        tile.slots[u32(before) - first] = slot;
        tile.runs[u32(before) - first] = u32((before + tally) >> 32) - 1;
      });
  __syncthreads();
  for (u32 index = threadIdx.x; index < selected; index += SCAN_THREADS) {
    args.slots[first + index] = tile.slots[index];
    args.runs[first + index] = tile.runs[index];
  }
}

struct SettleArgs {
  TiedRows tied;
  Words sorted;
  u32* order;  // Null in the first round, whose sorted rows become the order.
  u8* marks;   // Null in the last round.
  // A word's key goes on if its bits under `open_mask` equal `open_bits`.
  u32 open_mask;
  u32 open_bits;
};

// Runs keep their slots, because the run's number is the top of each word.
KERNEL(settle_ties, SettleArgs, MAP_THREADS) {
  for_each_item(args.tied.count, [&](u32 index) {
    const u32 slot = args.tied.slot(index);
    if (args.order) args.order[slot] = args.sorted.rows[index];
    if (!args.marks) return;
    const u64 word = args.sorted.load(index);
    const bool tied = index > 0 && word == args.sorted.load(index - 1);
    const bool open = (u32(word) & args.open_mask) == args.open_bits;
    args.marks[slot] = tied ? MARK_TIED | (open ? MARK_OPEN : 0) : 0;
  });
}

struct RankArgs {
  const u8* marks;  // Null if all rows tie.
  const u32* order;
  u64* tile_sums;
  u32* ranks;     // [rows] The number of distinct keys before the row's.
  u32* examples;  // [distinct keys] The last row that has each key.
  u32 count;
};

DEVICE bool starts_new_key(const RankArgs& args, u32 slot) {
  return slot > 0 && args.marks && !(args.marks[slot] & MARK_TIED);
}

KERNEL(count_distinct, RankArgs, SCAN_THREADS) {
  BLOCK_SHARED(TileScan, scan);
  sum_tile(scan, args.count, args.tile_sums, [&](u32 slot) { return starts_new_key(args, slot); });
}

KERNEL(write_ranks, RankArgs, SCAN_THREADS) {
  BLOCK_SHARED(TileScan, scan);
  scan_tile(
      scan, args.count, args.tile_sums[blockIdx.x], [&](u32 slot) { return starts_new_key(args, slot); },
      [&](u32 slot, u64 starts, u64 before) {
        const u32 rank = u32(before + starts);
        args.ranks[args.order[slot]] = rank;
        if (slot + 1 == args.count || starts_new_key(args, slot + 1)) args.examples[rank] = args.order[slot];
      });
}
