// What the device-level API needs around the sorts: signed and float keys, and checked indices.
#pragma once

#include "primitives/pairs.cuh"
#include "primitives/values.cuh"

struct FlipArgs {
  void* keys;
  u64 when_clear;  // The bits to flip in a key whose top bit is clear...
  u64 when_set;    // ...and in one whose top bit is set.
  u32 count;
};

template <typename Key>
DEVICE void flip_keys(const FlipArgs& args) {
  for_each_item(args.count, [&](u32 index) {
    Key& key = static_cast<Key*>(args.keys)[index];
    key ^= Key(key >> (8 * sizeof(Key) - 1) ? args.when_set : args.when_clear);
  });
}
KERNEL_FOR_KEYS(flip_keys, FlipArgs, MAP_THREADS)

struct GatherRecordsArgs {
  const void* records;
  void* out;
  const u32* indices;
  u32* bad_index;  // Zeroed.
  u64 units;       // Of the output.
  u32 record_units;
  u32 unit_bytes;
  u32 record_count;
};

// Neighbouring threads copy neighbouring units, so wide records are read and written in whole lines.
KERNEL(gather_records, GatherRecordsArgs, MAP_THREADS) {
  with_unit_of(args.unit_bytes, [&](auto unit) {
    using Unit = decltype(unit);
    for_each_item(args.units, [&](u64 at) {
      const u64 record = args.indices[at / args.record_units];
      if (record >= args.record_count) return void(atomicOr(args.bad_index, 1u));
      static_cast<Unit*>(args.out)[at] =
          static_cast<const Unit*>(args.records)[record * args.record_units + at % args.record_units];
    });
  });
}
